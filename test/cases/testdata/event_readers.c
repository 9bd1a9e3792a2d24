// Several threads read one channel in fits and starts, while other queues on it come and go. Each event is given out once.
#include "events.h"

#include <semaphore.h>

enum { READERS = 3, ROUNDS = 40, LONGEST_BURST = 200 };

static struct ibv_comp_channel *channel;
static struct ibv_cq *counted;
static sem_t wanted, taken;

static void *reader(void *unused)
{
	while (!sem_wait(&wanted)) {
		while (next_event_of(channel) != counted)
			;
		sem_post(&taken);
	}
	return unused;
}

int main(void)
{
	struct ibv_pd *pd = open_pd();
	channel = MUST(ibv_create_comp_channel(pd->context));
	struct ibv_qp *qp = new_source(pd, channel);
	counted = qp->send_cq;
	ZERO(sem_init(&wanted, 0, 0) || sem_init(&taken, 0, 0));
	for (int i = 0; i < READERS; i++)
		start_sleeper(reader, NULL);

	doing = "a wait for an event";
	for (int round = 0; round < ROUNDS; round++) {
		int burst = 1 + rand() % LONGEST_BURST, early = rand() % (burst + 1);
		for (int i = 0; i < early; i++)
			sem_post(&wanted);
		for (int i = 0; i < burst; i++) {
			fire(qp);
			own_address(pd->context); // time for the event, which the next arming would otherwise be merged with
			if (rand() % 16 == 0) {
				struct ibv_qp *brief = new_source(pd, channel);
				fire(brief);
				destroy_source(brief);
			}
		}
		for (int i = early; i < burst; i++)
			sem_post(&wanted);
		for (int i = 0; i < burst; i++)
			sem_wait(&taken);
		EXPECT(!readable(channel->fd, 0), "in round %d, the channel is readable after its last event", round);
	}
	PASS("each event is given out once");
}
