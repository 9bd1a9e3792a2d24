// A server that starts as root gives that up once it has opened its devices.
#include "../pinning.h"

int main(void)
{
	struct pair p = new_pair(open_pd());
	struct ibv_pd *unused_so_far = open_pd();
	ZERO(setgid(65534) || setuid(65534));
	check_write(p, "after setuid");
	check_write(new_pair(unused_so_far), "with a first region made after setuid");
	unmap_and_map_again(p);
	PASS("it still moves data");
}
