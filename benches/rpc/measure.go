package main

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	batchTime    = 20 * time.Millisecond
	leastBatches = 5
)

// A row is one contender, and what was measured of it. A nil row stands for a peer that is absent.
type row struct {
	name string
	// prepare makes the input for count operations, and returns what times them.
	prepare func(count int) func() []time.Duration
	// The CPU time so far of either side. A contender that works in one process has no server.
	callerCPU, serverCPU func() time.Duration
	// peakBytes is that of the process that does the work, if that is not this one.
	peakBytes func() int

	times          []time.Duration
	caller, server time.Duration
}

// timed is a row that runs in this process. Each call of next prepares one operation, off the clock.
func timed(name string, next func() func()) *row {
	prepare := func(count int) func() []time.Duration {
		operations, times := make([]func(), count), make([]time.Duration, count)
		for i := range operations {
			operations[i] = next()
		}
		return func() []time.Duration {
			for i, operation := range operations {
				began := time.Now()
				operation()
				times[i] = time.Since(began)
			}
			return times
		}
	}
	return &row{name: name, prepare: prepare, callerCPU: cpuOf(os.Getpid())}
}

// again is for an operation that needs nothing prepared.
func again(operation func()) func() func() {
	return func() func() { return operation }
}

// race measures the rows in turns, and prints them.
func race(rows ...*row) {
	rows = slices.DeleteFunc(rows, func(r *row) bool { return r == nil })
	counts, spent := make([]int, len(rows)), make([]time.Duration, len(rows))
	for i, r := range rows {
		counts[i] = r.warmUp()
	}
	for round, busy := 0, true; busy; round++ {
		busy = false
		for i, r := range rows {
			if round == 0 || !*smoke && (round < leastBatches || spent[i] < *budget) {
				spent[i] += r.batch(counts[i])
				busy = true
			}
		}
	}
	for _, r := range rows {
		slices.Sort(r.times)
		printRow(r)
	}
}

// warmUp fills what caches there are, and tells how many operations make a batch.
func (r *row) warmUp() int {
	for count := 1; ; count *= 2 {
		if took := total(r.prepare(count)()); *smoke || took > batchTime/2 {
			return count
		}
	}
}

func (r *row) batch(count int) time.Duration {
	work := r.prepare(count)
	// What preparing left behind is not the contender's garbage.
	runtime.GC()
	caller, server := r.cpu()
	times := work()
	callerAfter, serverAfter := r.cpu()
	r.caller += callerAfter - caller
	r.server += serverAfter - server
	r.times = append(r.times, times...)
	return total(times)
}

func (r *row) cpu() (caller, server time.Duration) {
	if r.serverCPU != nil {
		server = r.serverCPU()
	}
	return r.callerCPU(), server
}

func (r *row) percentile(percent int) time.Duration {
	return r.times[len(r.times)*percent/100]
}

func (r *row) median() time.Duration {
	return r.percentile(50)
}

// each shares a total among the operations.
func (r *row) each(total time.Duration) time.Duration {
	return total / time.Duration(len(r.times))
}

func total(times []time.Duration) (sum time.Duration) {
	for _, each := range times {
		sum += each
	}
	return sum
}

// cpuOf reads a process's CPU clock, which unlike /proc counts in nanoseconds.
func cpuOf(pid int) func() time.Duration {
	// What clock_getcpuclockid(3) computes.
	clock := int32(^pid<<3 | 2)
	return func() time.Duration {
		var now unix.Timespec
		check(unix.ClockGettime(clock, &now))
		return time.Duration(now.Nano())
	}
}

var peakLine = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// peakOf is the most memory that a process has had resident, or 0 once it has ended.
func peakOf(pid int) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	found := peakLine.FindSubmatch(status)
	if found == nil {
		return 0
	}
	return must(strconv.Atoi(string(found[1]))) << 10
}
