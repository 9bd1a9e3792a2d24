// What a strict daemon wants to hear. If it has gone, the next post or poll says so.
#include "objects.h"

void hca_announce(struct context *c, uint32_t qp, uint32_t srq)
{
	struct ctl_posted posted = {.qp = qp, .srq = srq};
	struct ctl_noted noted = {.more = true};
	int saved = errno; // a post may be about to fail
	while (noted.more && !hca_call(&c->connection, &(struct call){.op = CTL_OP_POSTED, REQUEST(posted), REPLY(noted)}))
		continue;
	errno = saved;
}

void hca_release_held(struct context *c)
{
	if (__atomic_exchange_n(&c->sends_held, false, __ATOMIC_ACQ_REL))
		hca_call(&c->connection, &(struct call){.op = CTL_OP_RELEASE_SENDS});
}
