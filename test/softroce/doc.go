// Package softroce tests hcad against Linux's Soft-RoCE driver, which rxe-guest boots in QEMU.
//
// The tests need root on x86-64 Debian, with the packages qemu-system-x86, busybox-static, cpio,
// kmod, iproute2, nftables, ibverbs-providers, libibverbs-dev, rdmacm-utils, gcc and libc6-dev.
// The first run fetches Debian's kernel with apt-get, and keeps it in ~/.cache/rxe-guest.
package softroce
