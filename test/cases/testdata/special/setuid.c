// A server that starts as root gives that up, before or after it opens its devices.
#include "../pinning.h"

int main(void)
{
	struct pair p = new_pair(open_pd());
	struct ibv_pd *unused_so_far = open_pd();
	struct rdma_cm_id *listener = new_listener();
	ZERO(setgid(65534) || setuid(65534));
	check_write(p, "after setuid");
	check_write(new_pair(unused_so_far), "with a first region made after setuid");
	unmap_and_map_again(p);
	p = new_pair(open_pd());
	check_write(p, "on a device opened after setuid");
	unmap_and_map_again(p);

	// Its queue pairs are on a device that librdmacm opened for root.
	struct rdma_cm_id *client = new_client(listener);
	ZERO(rdma_connect(client, NULL));
	struct rdma_cm_id *server = await(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	give_qp(server);
	ZERO(rdma_accept(server, NULL));
	await(client->channel, RDMA_CM_EVENT_ESTABLISHED);
	PASS("it still moves data");
}
