// Words and rates for the standard's codes.
#include "objects.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define NAME(names, code) ((unsigned)(code) < COUNT(names) && (names)[code] ? (names)[code] : "unknown")

const char *ibv_wc_status_str(enum ibv_wc_status status)
{
	static const char *const names[] = {IB_STATUS_WORDS};
	return NAME(names, status);
}

const char *ibv_event_type_str(enum ibv_event_type event)
{
	static const char *const names[] = {IB_EVENT_TYPE_WORDS};
	return NAME(names, event);
}

const char *ibv_port_state_str(enum ibv_port_state port_state)
{
	static const char *const names[] = {IB_PORT_STATE_WORDS};
	return NAME(names, port_state);
}

const char *ibv_node_type_str(enum ibv_node_type node_type) { return node_type == IBV_NODE_CA ? "InfiniBand channel adapter" : "unknown"; }

// Signalling rates, in Mb/s, and as multiples of 2.5 Gb/s where the standard gives one.
static const struct {
	enum ibv_rate rate;
	int megabits, multiple;
} rates[] = {
	{IBV_RATE_2_5_GBPS, 2500, 1},	  {IBV_RATE_5_GBPS, 5000, 2},	    {IBV_RATE_10_GBPS, 10000, 4},     {IBV_RATE_20_GBPS, 20000, 8},
	{IBV_RATE_30_GBPS, 30000, 12},	  {IBV_RATE_40_GBPS, 40000, 16},    {IBV_RATE_60_GBPS, 60000, 24},    {IBV_RATE_80_GBPS, 80000, 32},
	{IBV_RATE_120_GBPS, 120000, 48},  {IBV_RATE_14_GBPS, 14062, -1},    {IBV_RATE_56_GBPS, 56250, -1},    {IBV_RATE_112_GBPS, 112500, -1},
	{IBV_RATE_168_GBPS, 168750, -1},  {IBV_RATE_25_GBPS, 25781, -1},    {IBV_RATE_100_GBPS, 103125, -1},  {IBV_RATE_200_GBPS, 206250, -1},
	{IBV_RATE_300_GBPS, 309375, -1},  {IBV_RATE_28_GBPS, 28125, 11},    {IBV_RATE_50_GBPS, 53125, 20},    {IBV_RATE_400_GBPS, 425000, 160},
	{IBV_RATE_600_GBPS, 637500, 240},
};

#define LOOK_UP(have, value, want, otherwise)                      \
	for (size_t i = 0; i < COUNT(rates); i++)                  \
		if ((int)rates[i].have == (int)(value) && (int)(value) > 0) \
			return rates[i].want;                      \
	return otherwise

int ibv_rate_to_mbps(enum ibv_rate rate) { LOOK_UP(rate, rate, megabits, -1); }
int ibv_rate_to_mult(enum ibv_rate rate) { LOOK_UP(rate, rate, multiple, -1); }
enum ibv_rate mbps_to_ibv_rate(int mbps) { LOOK_UP(megabits, mbps, rate, IBV_RATE_MAX); }
enum ibv_rate mult_to_ibv_rate(int mult) { LOOK_UP(multiple, mult, rate, IBV_RATE_MAX); }
