// Runs one scenario, and ends with status 1 at the first thing that is wrong.
#include "scenarios.h"

const char *address = "127.0.0.1";

void fail(const char *file, int line, const char *what, long long got, long long want)
{
	fprintf(stderr, "%s:%d: %s is %lld, want %lld (errno: %m)\n", file, line, what, got, want);
	_exit(1);
}

int main(int argc, char **argv)
{
#define S(name) {#name, name}
	static const struct {
		const char *name;
		void (*run)(void);
	} all[] = {
		S(classic), S(datagrams), S(extended), S(windows), S(shared_receives), S(events), S(late_acknowledgement),
		S(bad_pointers), S(unsupported), S(no_devices),
		S(threads), S(forks), S(unobtrusive), S(death), S(faults),
		S(channels), S(rejection), S(migration), S(own_qp), S(endpoints), S(echo_server), S(echo_client),
	};
	setlinebuf(stdout);
	if (argc > 2)
		address = argv[2];
	for (size_t i = 0; argc > 1 && i < sizeof all / sizeof *all; i++)
		if (strcmp(argv[1], all[i].name) == 0) {
			all[i].run();
			return 0;
		}
	fprintf(stderr, "usage: %s SCENARIO [ADDRESS]\n", argv[0]);
	return 2;
}
