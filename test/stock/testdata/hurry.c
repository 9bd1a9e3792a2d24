// A wall clock that runs fast. For each row of a report, perftest spins for up to half a second to time the
// processor against gettimeofday, which comes to over a minute for -a. Only its figures suffer from this.
#include <sys/time.h>
#include <time.h>

enum { SPEED = 50, MILLION = 1000000 };

int gettimeofday(struct timeval *now, void *zone)
{
	struct timespec real;
	(void)zone;
	clock_gettime(CLOCK_MONOTONIC, &real);
	long long microseconds = (long long)real.tv_sec * MILLION * SPEED + (long long)real.tv_nsec * SPEED / 1000;
	*now = (struct timeval){microseconds / MILLION, microseconds % MILLION};
	return 0;
}
