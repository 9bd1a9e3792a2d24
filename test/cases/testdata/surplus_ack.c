// Acknowledging more events than were taken is explained. On Linux, destroying the queue then hangs.
#include "events.h"

int main(void)
{
	struct ibv_pd *pd = open_pd();
	struct ibv_comp_channel *channel = MUST(ibv_create_comp_channel(pd->context));
	struct ibv_qp *qp = new_source(pd, channel);
	listen_in();
	fire(qp);
	next_fired(channel);
	EXPECT(!*heard(), "one acknowledgement for one event gives: %s", heard());
	ibv_ack_cq_events(qp->send_cq, 1);
	EXPECT(!emulated() || strstr(heard(), "ibv_ack_cq_events: too many events are acknowledged: 1 more"), "the library says: %s", heard());

	// Only the totals count, so the next event needs none.
	fire(qp);
	MUST(!get_cq_event(channel));
	doing = "ibv_destroy_cq with as many acknowledgements as events";
	destroy_source(qp);
	PASS("the surplus is explained, and counts");
}
