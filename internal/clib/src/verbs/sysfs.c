// The device has no files in /sys. Whatever else the system's library exports fails with EOPNOTSUPP, by a stub that hcad makes.
#include "objects.h"

const char *ibv_get_sysfs_path(void) { return "/sys"; }

int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size)
{
	(void)dir, (void)file, (void)buf, (void)size;
	return hca_minus(ENOENT);
}
