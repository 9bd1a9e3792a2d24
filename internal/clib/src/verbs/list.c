// The list of devices.
#include <endian.h>
#include <stdio.h>

#include "objects.h"

// Programs keep using a device after its list has been freed, so each lasts for good.
static pthread_mutex_t known_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct device *known;

// A fork must not leave the mutex with a thread that the child lacks.
static void before_fork(void) { pthread_mutex_lock(&known_mutex); }
static void after_fork(void) { pthread_mutex_unlock(&known_mutex); }
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(before_fork, after_fork, after_fork); }

static struct device *device_for(int index, const struct ctl_device *info)
{
	pthread_mutex_lock(&known_mutex);
	struct device *d = known;
	while (d && d->guid != info->guid)
		d = d->next;
	if (!d && (d = calloc(1, sizeof *d))) {
		*d = (struct device){
			.ibv = {.node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB}, .index = index, .guid = info->guid, .next = known,
		};
		snprintf(d->ibv.name, sizeof d->ibv.name, "%.63s", (const char *)info->name);
		snprintf(d->ibv.dev_name, sizeof d->ibv.dev_name, "uverbs-%.32s", (const char *)info->name);
		snprintf(d->ibv.dev_path, sizeof d->ibv.dev_path, "/sys/class/infiniband_verbs/uverbs-%.32s", (const char *)info->name);
		snprintf(d->ibv.ibdev_path, sizeof d->ibv.ibdev_path, "/sys/class/infiniband/%.63s", (const char *)info->name);
		known = d;
	}
	pthread_mutex_unlock(&known_mutex);
	return d;
}

static struct ibv_device **list_devices(struct connection *c, int *count)
{
	struct ibv_device **list = NULL;
	for (int64_t index = 0, total = 1; index < total; index++) {
		struct ctl_device info;
		struct device *d;
		if (CALL(c, .op = CTL_OP_QUERY_DEVICE, REQUEST(index), REPLY(info)) ||
		    (!list && !(list = calloc((total = info.devices) + 1, sizeof *list))) || !(d = device_for(index, &info))) {
			free(list);
			return NULL;
		}
		list[index] = &d->ibv;
		*count = index + 1;
	}
	return list;
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
	struct connection c;
	struct ibv_device **list;
	int count = 0;
	int error = hca_dial(&c);
	if (error) {
		// Without a daemon there are no devices. Without a descriptor that is not known.
		list = error == EMFILE ? hca_null(error) : calloc(1, sizeof *list);
	} else {
		list = list_devices(&c, &count);
		error = errno;
		hca_hang_up(&c);
		errno = error;
	}
	if (num_devices)
		*num_devices = list ? count : 0;
	return list;
}

void ibv_free_device_list(struct ibv_device **list) { free(list); }
const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }
__be64 ibv_get_device_guid(struct ibv_device *device) { return htobe64(container_of(device, struct device, ibv)->guid); }
int ibv_get_device_index(struct ibv_device *device) { return container_of(device, struct device, ibv)->index; }

// No page is pinned, so a fork needs no preparation.
int ibv_fork_init(void) { return 0; }
enum ibv_fork_status ibv_is_fork_initialized(void) { return IBV_FORK_UNNEEDED; }
