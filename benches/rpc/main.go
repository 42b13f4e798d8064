// Command benchmark times policyc as its users call it, beside its peers. Run it with scripts/benchmark.
//
// A group is a piece of work and the contenders that do it. They take turns in short batches, so that a
// drift of the machine hits all alike, and their answers are compared. Every contender that calls policyc
// has a server of its own, so that CPU time and memory are that row's alone. It needs Linux, for those.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"syscall"
	"time"
)

var (
	selected = flag.String("run", "", "run only the groups whose name matches this `regexp`")
	seed     = flag.Uint64("seed", 1, "seeds the generated input")
	budget   = flag.Duration("time", 500*time.Millisecond, "the time for each row, which gets five batches at least")
	smoke    = flag.Bool("smoke", false, "only prove that every group runs: small inputs, one batch")
	library  = flag.String("library", "", "a `folder` of policies for the command line, in place of generated ones")
	peer     = flag.String("peer", "", "a `program` that runs Kyverno's and Gardener's code; see docs/performance.md")
	chart    = flag.String("chart", "", "write a chart of the comparisons to this SVG `file`")
)

// Those with a cluster come last, so that no API server runs beside the others.
var groups = []struct {
	name string
	run  func(*group)
}{
	{"small", smallCalls},
	{"compile/json", compileSizes(asJSON)},
	{"compile/yaml", compileSizes(asYAML)},
	{"compile/clients", compileWithTwoClients},
	{"sync", syncSizes},
	{"resolve", resolveWithGivenCRDs},
	{"explain", explainSizes},
	{"check", checkSizes},
	{"generate", generateOneTrigger},
	{"python", fromPython},
	{"memory", memory},
	{"command/start", startUp},
	{"command/compile", compileCommand},
	{"command/others", otherCommands},
	{"cluster/compile", compileBesideKyverno},
	{"cluster/reconcile", reconcile},
	{"cluster/generate", generateOnCluster},
	{"cluster/resolve/20", resolveAmong(20)},
	{"cluster/resolve/1000", resolveAmong(1000)},
}

// A run is what the groups share.
type run struct {
	ctx     context.Context
	folder  string
	cluster *cluster
	targets []target
	ratios  []ratio
}

// A group owns the processes that it starts.
type group struct {
	*run
	workload
	// server is the binary to launch, if not that of POLICYC.
	server   string
	cleanups []func()
}

func main() {
	flag.Parse()
	pattern := regexp.MustCompile(*selected)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	r := &run{ctx: ctx, folder: must(os.MkdirTemp("", "policyc-benchmark"))}
	defer os.RemoveAll(r.folder)
	defer func() { r.cluster.stop() }()

	fmt.Printf("Seed %d\n", *seed)
	for _, each := range groups {
		if pattern.MatchString(each.name) {
			printHeading(each.name)
			r.runGroup(each.run)
		}
	}
	if !*smoke {
		printTargets(r.targets)
	}
	if *chart != "" {
		check(os.WriteFile(*chart, drawChart(r.ratios), 0o644))
	}
}

func (r *run) runGroup(body func(*group)) {
	g := &group{run: r, workload: newWorkload(*seed)}
	defer func() {
		for _, cleanup := range g.cleanups {
			cleanup()
		}
	}()
	body(g)
}

// scaled is count, or little in a smoke run.
func scaled(count int) int {
	if *smoke {
		return min(count, 30)
	}
	return count
}

// check panics, so that the deferred calls stop every process.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func expect(holds bool, format string, arguments ...any) {
	if !holds {
		panic(fmt.Sprintf(format, arguments...))
	}
}
