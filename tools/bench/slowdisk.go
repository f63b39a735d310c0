package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/partwise/partwise/internal/testkit/mysqld"
)

// A disk says how a target's pages get into its buffer pool.
type disk struct {
	// slow adds a millisecond to each read of a page, as on network storage. A local disk answers so fast that two cores
	// are the limit long before it is.
	slow bool
	// serial has the slow reads wait for each other, which allows 1,000 a second.
	serial bool
	// smallPool leaves no room for the table. Without it, a slow target is restarted before each run, and so is cold.
	smallPool bool
}

var (
	coldDisk      = disk{slow: true}
	smallPoolDisk = disk{slow: true, smallPool: true}
	serialDisk    = disk{slow: true, smallPool: true, serial: true}
)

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
		do done = (serial && last > now ? last : now) + 1000;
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
	if d.slow {
		library, err := r.compileSlowReads(ctx, d.serial)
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

func (r *rig) compileSlowReads(ctx context.Context, serial bool) (library string, _ error) {
	library = filepath.Join(r.dir, fmt.Sprintf("slow-reads-%t.so", serial))
	if _, err := os.Stat(library); err == nil { // a running server may have it loaded
		return library, nil
	}
	compile := exec.CommandContext(ctx, "cc", "-shared", "-fPIC", "-include", "stdbool.h", fmt.Sprint("-Dserial=", serial), "-x", "c", "-o", library, "-")
	compile.Stdin = strings.NewReader(slowReads)
	if out, err := compile.CombinedOutput(); err != nil {
		return "", fmt.Errorf("this workload needs a C compiler: %w\n%s", err, out)
	}
	return library, nil
}
