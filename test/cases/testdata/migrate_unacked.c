// rdma_migrate_id waits until the identifier's events have been acknowledged, so calling it inside a handler hangs.
#include "common.h"

static void *migrate(void *id) { return rdma_migrate_id(id, rdma_create_event_channel()) ? id : NULL; }

int main(void)
{
	pthread_t thread;
	struct rdma_cm_id *id = new_id();
	ZERO(rdma_resolve_addr(id, NULL, address(NULL, 7471), 2000));
	struct rdma_cm_event *event = MUST(next_event(id->channel, PATIENCE));
	ZERO(pthread_create(&thread, NULL, migrate, id));
	EXPECT(!ends(thread, 200), "rdma_migrate_id returns although an event is unacknowledged");
	rdma_ack_cm_event(event);
	EXPECT(ends(thread, PATIENCE), "rdma_migrate_id still waits after the acknowledgement");
	PASS("rdma_migrate_id waits for the acknowledgement");
}
