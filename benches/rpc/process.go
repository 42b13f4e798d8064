package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"policyc.example/policyc"
)

// A sidecar is a running policyc, and a client of it.
type sidecar struct {
	*policyc.Client
	address string
	process *exec.Cmd
}

// launch returns once the server is SERVING. It has the embedded catalog unless the flags name a cluster.
func (g *group) launch(flags ...string) *sidecar {
	socket := filepath.Join(must(os.MkdirTemp(g.folder, "")), "socket")
	s := &sidecar{address: "unix://" + socket}
	if len(flags) == 0 {
		flags = []string{"--offline"}
	}
	s.process = exec.Command(cmp.Or(g.server, os.Getenv("POLICYC")), append([]string{"serve", "--listen", s.address, "--log-level", "error"}, flags...)...)
	s.process.Stderr = os.Stderr
	check(s.process.Start())
	g.cleanups = append(g.cleanups, s.stop)

	ctx, cancel := context.WithTimeout(g.ctx, time.Minute)
	defer cancel()
	// The client would pause for longer than the server takes to start.
	for ; ctx.Err() == nil; time.Sleep(100 * time.Microsecond) {
		if connection, err := net.Dial("unix", socket); err == nil {
			check(connection.Close())
			break
		}
	}
	s.Client = must(policyc.Connect(ctx, s.address))
	return s
}

func (s *sidecar) stop() {
	if s.Client != nil {
		_ = s.Close()
	}
	_ = s.process.Process.Kill()
	_ = s.process.Wait()
}

func (s *sidecar) peakBytes() int {
	return peakOf(s.process.Process.Pid)
}

// serves makes the sidecar the server of a row.
func (s *sidecar) serves(r *row) *row {
	r.serverCPU, r.peakBytes = cpuOf(s.process.Process.Pid), s.peakBytes
	return r
}

// calls is a row that makes the same call again and again.
func (g *group) calls(name string, call func(*sidecar), flags ...string) *row {
	s := g.launch(flags...)
	return s.serves(timed(name, again(func() { call(s) })))
}

// A job is the first line that a worker reads. It answers with a line that holds the result of doing the
// work once. Every later line is a count, and is answered with the nanoseconds of so many repetitions.
type job struct {
	Work       string   `json:"work"`
	Inputs     []string `json:"inputs"`
	Kubeconfig string   `json:"kubeconfig,omitempty"`
	Address    string   `json:"address,omitempty"`
}

// worker is a row that another program times. It fills in that program's answer.
func (g *group) worker(name string, work job, answer any, program ...string) *row {
	process := exec.CommandContext(g.ctx, program[0], program[1:]...)
	process.Stderr = os.Stderr
	requests, responses := json.NewEncoder(must(process.StdinPipe())), json.NewDecoder(must(process.StdoutPipe()))
	check(process.Start())
	g.cleanups = append(g.cleanups, func() {
		_ = process.Process.Kill()
		_ = process.Wait()
	})
	check(requests.Encode(work))
	check(responses.Decode(answer))
	prepare := func(count int) func() []time.Duration {
		return func() (times []time.Duration) {
			check(requests.Encode(count))
			check(responses.Decode(&times))
			return times
		}
	}
	pid := process.Process.Pid
	return &row{name: name, prepare: prepare, callerCPU: cpuOf(pid), peakBytes: func() int { return peakOf(pid) }}
}

// original is a row of Kyverno's or Gardener's own code, whose answer must pass verify; nil without -peer.
func original[Answer any](g *group, name string, work job, verify func(Answer)) *row {
	if *peer == "" {
		return nil
	}
	var answer Answer
	r := g.worker(name, work, &answer, *peer)
	verify(answer)
	return r
}

// command is a row that runs a program to its end. It also returns what the program prints.
func (g *group) command(name, program string, arguments ...string) (*row, string) {
	start := func(process *exec.Cmd) *exec.Cmd {
		// The peers must not find a cluster of the user's.
		process.Dir, process.Env = g.folder, append(os.Environ(), "KUBECONFIG="+os.DevNull)
		check(process.Start())
		return process
	}
	// A child's rusage starts from its parent's peak, so a first run is watched instead.
	var output, complaints bytes.Buffer
	first := exec.CommandContext(g.ctx, program, arguments...)
	first.Stdout, first.Stderr = &output, &complaints
	peak := 0
	for pid := start(first).Process.Pid; ; {
		now := peakOf(pid)
		if now == 0 {
			break
		}
		peak = now
	}
	// Exit status 1 is policyc's for findings.
	status := exitStatus(first)
	expect(slices.Contains([]int{0, 1}, status) && output.Len() > 0, "%s: exit status %d: %s", name, status, &complaints)

	r := timed(name, again(func() {
		expect(exitStatus(start(exec.CommandContext(g.ctx, program, arguments...))) == status, "%s: its exit status changed", name)
	}))
	r.callerCPU, r.peakBytes = cpuOfChildren, func() int { return peak }
	return r, output.String()
}

func exitStatus(process *exec.Cmd) int {
	_ = process.Wait()
	return process.ProcessState.ExitCode()
}

func cpuOfChildren() time.Duration {
	var usage unix.Rusage
	check(unix.Getrusage(unix.RUSAGE_CHILDREN, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// write makes a file of YAML documents in the folder where commands run, and returns its name.
func (g *group) write(name string, objects ...object) string {
	var text bytes.Buffer
	for _, each := range objects {
		fmt.Fprintf(&text, "---\n%s", asYAML(each))
	}
	path := filepath.Join(g.folder, name)
	check(os.MkdirAll(filepath.Dir(path), 0o755))
	check(os.WriteFile(path, text.Bytes(), 0o644))
	return name
}
