// A preload that hides DISCONNECTED events, to keep fi_pingpong out of a race within libfabric 1.17's ofi_rxm.
//
// That provider polls its CQ and then its rdma_cm channel. If the last send completes and the peer disconnects between
// the two, it closes the QP without polling again, and reports the send as flushed although the CQ holds its success.
// A send that really fails still ends the program.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <rdma/rdma_cma.h>

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	__typeof__(rdma_get_cm_event) *next = dlsym(RTLD_NEXT, "rdma_get_cm_event");
	int result = next(channel, event);
	if (result != 0 || (*event)->event != RDMA_CM_EVENT_DISCONNECTED)
		return result;
	rdma_ack_cm_event(*event);
	errno = EAGAIN;
	return -1;
}
