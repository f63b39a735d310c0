package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/partwise/partwise/internal/testkit/mysqld"
)

// A disk says how a target's pages get into its buffer pool.
type disk struct {
	// latency is added to each read of a page, as on network storage. A local disk answers so fast that two cores are
	// the limit long before it is.
	latency time.Duration
	// serial has the slow reads wait for each other.
	serial bool
	// smallPool leaves no room for the table. Without it, a slow target is restarted before each run, and so is cold.
	smallPool bool
}

var (
	coldDisk      = disk{latency: time.Millisecond}
	smallPoolDisk = disk{latency: time.Millisecond, smallPool: true}
)

func serialDisk(latency time.Duration) disk {
	return disk{latency: latency, smallPool: true, serial: true}
}

// slowReads is the library that a slow server preloads.
const slowReads = `
#define _GNU_SOURCE
#include <stdatomic.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

// When the device will have served the reads that it has been given. It does not wait for a thread to be scheduled.
static _Atomic long idle_at;

static ssize_t slow(int fd, void *page, size_t size, long offset) {
	if (size == 16384) {
		struct timespec t;
		clock_gettime(CLOCK_MONOTONIC, &t);
		long now = t.tv_sec * 1000000 + t.tv_nsec / 1000, last = idle_at, done;
		do done = (serial && last > now ? last : now) + latency;
		while (!atomic_compare_exchange_weak(&idle_at, &last, done));
		usleep(done - now);
	}
	return syscall(SYS_pread64, fd, page, size, offset);
}

ssize_t pread(int fd, void *page, size_t size, off_t offset) { return slow(fd, page, size, offset); }
ssize_t pread64(int fd, void *page, size_t size, off64_t offset) { return slow(fd, page, size, offset); }
`

// restartOn restarts a server on a disk, with an empty buffer pool.
func (r *rig) restartOn(ctx context.Context, server *mysqld.Server, d disk) error {
	pool := usualPool
	if d.smallPool {
		pool = "--innodb-buffer-pool-size=32M"
	}
	if d.latency > 0 {
		library, err := r.compileSlowReads(ctx, d)
		if err != nil {
			return err
		}
		if err := os.Setenv("LD_PRELOAD", library); err != nil {
			return err
		}
		defer os.Unsetenv("LD_PRELOAD")
	}
	return server.Restart(ctx, pool, "--innodb-buffer-pool-load-at-startup=OFF")
}

func (r *rig) compileSlowReads(ctx context.Context, d disk) (library string, _ error) {
	library = filepath.Join(r.dir, fmt.Sprintf("slow-reads-%t-%s.so", d.serial, d.latency))
	if _, err := os.Stat(library); err == nil { // a running server may have it loaded
		return library, nil
	}
	compile := exec.CommandContext(ctx, "cc", "-shared", "-fPIC", "-include", "stdbool.h",
		fmt.Sprint("-Dserial=", d.serial), fmt.Sprint("-Dlatency=", d.latency.Microseconds()), "-x", "c", "-o", library, "-")
	compile.Stdin = strings.NewReader(slowReads)
	if out, err := compile.CombinedOutput(); err != nil {
		return "", fmt.Errorf("this workload needs a C compiler: %w\n%s", err, out)
	}
	return library, nil
}
