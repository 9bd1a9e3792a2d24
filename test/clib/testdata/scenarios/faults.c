// Expects its third ibv_alloc_pd to fail, and then its device.
#include "scenarios.h"

void faults(void)
{
	struct end a, b;
	open_pair(&a, &b, IBV_QPT_RC);
	FAILS(ibv_alloc_pd(a.context), NULL, ENOSPC);
	exchange(&a, &b);
	post_receive(&a, 7, part(&a, 0, 8));
	puts("waiting");

	struct ibv_async_event event;
	OK(ibv_get_async_event(a.context, &event));
	EQUAL(event.event_type, IBV_EVENT_DEVICE_FATAL);
	ibv_ack_async_event(&event);
	struct ibv_wc wc = await(a.cq);
	EQUAL(wc.wr_id, 7);
	EQUAL(wc.status, IBV_WC_WR_FLUSH_ERR);
	FAILS(ibv_alloc_pd(a.context), NULL, EIO);
	close_end(&a);
	close_end(&b);
}
