// Who may share a port, with and without REUSEADDR and AFONLY.
#include "cm.h"

enum { REUSE = RDMA_OPTION_ID_REUSEADDR, AFONLY = RDMA_OPTION_ID_AFONLY };

static int set(struct rdma_cm_id *id, int option, int on) { return rdma_set_option(id, RDMA_OPTION_ID, option, &on, sizeof on); }

static struct rdma_cm_id *with(int option, int on)
{
	struct rdma_cm_id *id = new_id();
	ZERO(set(id, option, on));
	return id;
}

static int bind_any_port(struct rdma_cm_id *id, const char *ip)
{
	ZERO(rdma_bind_addr(id, address(ip, 0)));
	return ntohs(rdma_get_src_port(id));
}

static void reuse(void)
{
	struct rdma_cm_id *first = with(REUSE, 1), *second = with(REUSE, 1);
	struct sockaddr *at = address(NULL, bind_any_port(first, NULL));
	REFUSED(rdma_bind_addr(new_id(), at), EADDRINUSE);
	ZERO(rdma_bind_addr(second, at));
	REFUSED(set(first, REUSE, 0), EINVAL);
	REFUSED(rdma_listen(first, 8), EADDRINUSE);
	destroy(second);
	ZERO(rdma_listen(first, 8));
	REFUSED(rdma_bind_addr(with(REUSE, 1), at), EADDRINUSE);
	REFUSED(set(first, REUSE, 1), EINVAL);
	REFUSED(set(first, AFONLY, 1), EINVAL);
}

static void wildcards(void)
{
	int port = bind_any_port(new_id(), "0.0.0.0");
	REFUSED(rdma_bind_addr(new_id(), address("0.0.0.0", port)), EADDRNOTAVAIL);
	REFUSED(rdma_bind_addr(new_id(), address(NULL, port)), EADDRNOTAVAIL);
	REFUSED(rdma_bind_addr(new_id(), address("::", port)), EADDRNOTAVAIL);
	ZERO(rdma_bind_addr(with(AFONLY, 1), address("::", port)));
	port = bind_any_port(with(AFONLY, 0), "0.0.0.0");
	REFUSED(rdma_bind_addr(with(AFONLY, 1), address("::", port)), EADDRNOTAVAIL);
}

// The option also counts between binding and listening.
static void ipv4_client_of_ipv6_listener(bool only)
{
	struct rdma_cm_id *listener = new_id();
	bind_any_port(listener, "::");
	ZERO(set(listener, AFONLY, only));
	ZERO(rdma_listen(listener, 8));
	struct rdma_cm_id *client = new_client(listener);
	ZERO(rdma_connect(client, NULL));
	await(only ? client->channel : listener->channel, only ? RDMA_CM_EVENT_REJECTED : RDMA_CM_EVENT_CONNECT_REQUEST);
}

int main(void)
{
	reuse();
	wildcards();
	ipv4_client_of_ipv6_listener(false);
	ipv4_client_of_ipv6_listener(true);
	PASS("ports are shared as on Linux");
}
