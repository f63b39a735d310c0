package main

import (
	"context"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"unsafe"

	"github.com/partwise/partwise/internal/mysql/db"
)

// limitMemory keeps the process within a number of resident bytes.
func limitMemory(bytes int64) {
	// The rest is for what the Go runtime does not count, such as the program itself.
	debug.SetMemoryLimit(bytes * 3 / 4)
	// Nearly all that is allocated is short-lived, and the limit is there to be used.
	debug.SetGCPercent(400)
}

// keepThreadsFree lets more goroutines run at once than a small machine has cores. While two of them receive and decode
// the log, Go would else notice a worker's answer only every 10 ms.
func keepThreadsFree() {
	const least = 4
	if os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) < least {
		runtime.GOMAXPROCS(least)
	}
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

// takeArguments returns the command line without the program's name, and overwrites the passwords
// of its URLs in the process's own copy, which ps and /proc show to every user.
func takeArguments() []string {
	var arguments []string
	for _, shown := range os.Args[1:] {
		argument := strings.Clone(shown)
		arguments = append(arguments, argument)
		// The strings of os.Args are the memory that the kernel filled, not copies of it.
		memory := unsafe.Slice(unsafe.StringData(shown), len(shown))
		from, to := db.PasswordSpan(argument)
		for i := from; i < to; i++ {
			memory[i] = 'x'
		}
	}
	return arguments
}
