// A signal handler may change mappings, or never return, whatever its thread was doing.
#include "pinning.h"
#include <setjmp.h>

enum { SIGNALS = 300 };

static char *volatile moving;
static volatile sig_atomic_t handled;
static sigjmp_buf outside;

static void move_again(void)
{
	char *to = pages(1);
	moving = MUST(mremap(moving, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to ? to : NULL);
}

static void move_in_handler(int sig)
{
	(void)sig;
	move_again();
	handled++;
}

static void jump_out(int sig)
{
	(void)sig;
	handled++;
	siglongjmp(outside, 1);
}

// Each round has one signal, which comes at any moment of the work.
static void interrupt(void (*handler)(int), void (*work)(struct pair), struct pair p)
{
	timer_t timer;
	ZERO(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1}, &timer));
	signal(SIGUSR1, handler);
	handled = 0;
	sigsetjmp(outside, true);
	for (int round; (round = handled) < SIGNALS;) {
		ZERO(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 50000 + round * 100}, NULL));
		while (handled == round)
			work(p);
	}
	ZERO(timer_delete(timer));
}

static void map_and_unmap(struct pair p)
{
	(void)p;
	munmap(pages(1), PAGE);
}

static void register_and_close(struct pair p) { ZERO(ibv_dereg_mr(MUST(ibv_reg_mr(p.pd, p.page, PAGE, ALL)))); }

int main(void)
{
	struct pair p = new_pair(open_pd());
	struct held h = hold(p, moving = pages(1), PAGE);
	doing = "mremap in a handler that has interrupted a verb";
	interrupt(move_in_handler, register_and_close, p);
	doing = "mremap in a handler that has interrupted mmap";
	interrupt(move_in_handler, map_and_unmap, p);
	doing = "mremap after a handler has jumped out of mmap";
	interrupt(jump_out, map_and_unmap, p);
	move_again();
	check_same_pages(h, 0, moving, "moves in handlers");
	PASS("handlers move registered pages, and leave calls unfinished");
}
