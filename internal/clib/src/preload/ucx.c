// UCX skips a device that has no file in /dev/infiniband. It asks through this function, which a preloaded library can replace.
int uct_ib_device_is_accessible(void *device)
{
	(void)device;
	return 1;
}
