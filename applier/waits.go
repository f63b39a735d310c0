package applier

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"
)

// waiter is a part of the applier that can be held up.
type waiter int

const (
	onServers waiter = iota
	onSource
	onRest
	onLock
	onStatement
	onReply
	// onOrders is a pause or a delay, and onCopy a snapshot. Somebody asked for these waits.
	onOrders
	onCopy
	waiters
)

// How long a part that keeps waiting for the same thing stays out of the log.
const (
	quietTime      = 10 * time.Second
	askedQuietTime = 10 * time.Minute
)

// waits collects what the job is waiting for, and logs it without flooding.
type waits struct {
	logger *slog.Logger

	mu      sync.Mutex
	reasons [waiters]string
	logged  [waiters]time.Time
	// topics are the last logged reasons without their digits, which count seconds and name ports.
	topics [waiters]string
	// retries counts each refusal by a lock or a server, and each spell without the source.
	retries [waiters]uint64
}

// set notes what a part waits for; "" means nothing.
func (w *waits) set(who waiter, reason string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if reason != "" && (who != onSource || w.reasons[who] == "") {
		w.retries[who]++
	}
	w.reasons[who] = reason
	topic := strings.Join(strings.FieldsFunc(reason, unicode.IsDigit), "")
	level, quiet := slog.LevelWarn, quietTime
	if who == onOrders || who == onCopy {
		level, quiet = slog.LevelInfo, askedQuietTime
	}
	if reason != "" && (topic != w.topics[who] || time.Since(w.logged[who]) > quiet) {
		w.logged[who], w.topics[who] = time.Now(), topic
		w.logger.Log(context.Background(), level, "waiting", "for", reason)
	}
}

// retried counts the attempts that had to be made again, by cause.
func (w *waits) retried() map[string]uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return map[string]uint64{"lock": w.retries[onLock], "source": w.retries[onSource], "target": w.retries[onServers]}
}

func (w *waits) clear() {
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.reasons[:])
}

func (w *waits) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Join(slices.DeleteFunc(slices.Clone(w.reasons[:]), func(reason string) bool { return reason == "" }), "; ")
}
