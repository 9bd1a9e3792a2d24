// A polling thread is cancelled. ibv_poll_cq is no cancellation point, so no lock stays held.
#include "common.h"

static void *poller(void *cq)
{
	struct ibv_wc wc;
	pthread_cancel(pthread_self()); // it acts at the first cancellation point
	for (int i = 0; i < 5000; i++) // enough for the library to look whether the daemon is there
		ibv_poll_cq(cq, 1, &wc);
	return NULL;
}

int main(void)
{
	struct ibv_qp *qp = new_qp(open_pd(), NULL, NULL);
	pthread_t thread;
	void *result;
	ZERO(pthread_create(&thread, NULL, poller, qp->send_cq) || pthread_join(thread, &result));
	EXPECT(result != PTHREAD_CANCELED, "ibv_poll_cq is a cancellation point");
	doing = "ibv_destroy_qp after a poller was cancelled";
	ZERO(ibv_destroy_qp(qp));
	PASS("the queue works after its poller is cancelled");
}
