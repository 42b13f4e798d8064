package main

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

func memory(g *group) {
	var s *sidecar
	note := func(state string, goal int) {
		peak := s.peakBytes()
		fmt.Printf("| %s | | | | | | %s |\n", state, megabytes(peak))
		g.targets = append(g.targets, target{state, megabytes(goal) + " or less", megabytes(peak), peak <= goal})
	}
	// Most of it is the program, of which Linux maps more at a time if it was just written than if it
	// has to be read.
	program := must(os.ReadFile(os.Getenv("POLICYC")))
	g.server = filepath.Join(g.folder, "read")
	check(os.WriteFile(g.server, program, 0o755))
	evict(g.server)
	s = g.launch()
	note("Memory, idle, started from disk", 15e6)
	g.server = filepath.Join(g.folder, "written")
	check(os.WriteFile(g.server, program, 0o755))
	s = g.launch()
	note("Memory, idle, just installed", 15e6)

	texts := g.policies(1000, asJSON)
	for range 20 {
		g.compile(s, texts)
	}
	note("Memory, after 20 Compiles of 1,000 policies", 50e6)
	s = g.launch()
	upsert := g.synced(s, texts)
	for i := range scaled(1000) {
		upsert(g.edited(editedKinds[i%2]))
	}
	note("Memory, Sync with 1,000 policies and 1,000 edits", 50e6)
}

// evict drops a file from the page cache.
func evict(path string) {
	file := must(os.Open(path))
	defer file.Close()
	check(file.Sync())
	check(unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
}
