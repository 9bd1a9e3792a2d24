// The process's connection, and its devices.
#include <unistd.h>

#include "objects.h"

static pthread_mutex_t current_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct manager *current;

// Another thread may have held a mutex at the fork.
static void in_child(void)
{
	pthread_mutex_init(&current_mutex, NULL);
	for (struct manager *m = current; m; m = m->replaced) {
		pthread_mutex_init(&m->mutex, NULL);
		pthread_cond_init(&m->acknowledged, NULL);
	}
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, in_child); }

static int open_manager(struct manager *m)
{
	// With no daemon, this says so.
	struct ibv_device **list = ibv_get_device_list(&m->device_count);
	if (!list && errno == EMFILE)
		return EMFILE;
	if (list && m->device_count && (m->devices = calloc(m->device_count, sizeof *m->devices)))
		for (int i = 0; i < m->device_count; i++)
			m->devices[i].listed = list[i];
	if (list)
		ibv_free_device_list(list);
	int unused, error = m->devices ? hca_dial(&m->connection) : ENODEV;
	if (error)
		return error == EMFILE ? EMFILE : ENODEV;
	error = CALL(&m->connection, .op = CTL_OP_CM_OPEN, .fds = &unused, .fd_count = 1);
	if (error)
		hca_hang_up(&m->connection);
	else
		close(unused); // each channel has a queue of its own
	return error;
}

struct manager *hca_manager(void)
{
	NO_CANCELLATION;
	int error = 0;
	pthread_mutex_lock(&current_mutex);
	if (!current || hca_look(&current->connection)) {
		struct manager *m = calloc(1, sizeof *m);
		if (m && !(error = open_manager(m))) {
			pthread_mutex_init(&m->mutex, NULL);
			pthread_cond_init(&m->acknowledged, NULL);
			m->replaced = current;
			current = m;
		} else {
			error = m ? error : ENOMEM;
			free(m ? m->devices : NULL);
			free(m);
		}
	}
	struct manager *m = error ? hca_null(error) : current;
	pthread_mutex_unlock(&current_mutex);
	return m;
}

void hca_lock(struct manager *m)
{
	int cancel_state = hca_disable_cancellation();
	pthread_mutex_lock(&m->mutex);
	m->cancel_state = cancel_state;
}

void hca_unlock(struct manager *m)
{
	int cancel_state = m->cancel_state;
	pthread_mutex_unlock(&m->mutex);
	hca_restore_cancellation(&cancel_state);
}

int hca_compare_handles(const void *a, const void *b)
{
	uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;
	return (x > y) - (x < y);
}

struct ibv_context *hca_shared_device(struct manager *m, uint32_t index)
{
	if (index >= (unsigned)m->device_count)
		return hca_null(ENODEV);
	struct shared_device *d = &m->devices[index];
	if (!d->verbs)
		d->verbs = ibv_open_device(d->listed);
	return d->verbs;
}

struct ibv_pd *hca_shared_pd(struct manager *m, struct ibv_context *verbs)
{
	struct shared_device *d = &m->devices[ibv_get_device_index(verbs->device)];
	if (!d->pd)
		d->pd = ibv_alloc_pd(verbs);
	return d->pd;
}

struct ibv_context **rdma_get_devices(int *num_devices)
{
	struct manager *m = hca_manager();
	struct ibv_context **list = m ? calloc(m->device_count + 1, sizeof *list) : NULL;
	for (int i = 0; list && i < m->device_count; i++) {
		hca_lock(m);
		list[i] = hca_shared_device(m, i);
		hca_unlock(m);
		if (!list[i]) {
			free(list);
			list = NULL;
		}
	}
	if (num_devices)
		*num_devices = list ? m->device_count : 0;
	return list;
}

void rdma_free_devices(struct ibv_context **list) { free(list); }
