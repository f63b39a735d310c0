package main

import (
	"context"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
)

// limitMemory keeps the process within a number of resident bytes.
func limitMemory(bytes int64) {
	// The rest is for what the Go runtime does not count, such as the program itself.
	debug.SetMemoryLimit(bytes * 3 / 4)
	// Nearly all that is allocated is short-lived, and the limit is there to be used.
	debug.SetGCPercent(400)
}

// stopOnSignal calls stop at the first SIGINT or SIGTERM, and ends the context that it returns at the second.
func stopOnSignal(ctx context.Context, stop func()) (context.Context, context.CancelFunc) {
	ctx, leave := context.WithCancel(ctx)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		stop()
		<-signals
		leave()
	}()
	return ctx, leave
}
