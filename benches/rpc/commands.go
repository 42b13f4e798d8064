package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// libraryPolicies is the size of Kyverno's policy library.
const libraryPolicies = 638

func startUp(g *group) {
	var started []*sidecar
	ours := timed("`policyc serve`, to its first answer", again(func() { started = append(started, g.launch()) }))
	// A child's CPU time is known once it has ended.
	ours.callerCPU = func() time.Duration {
		for _, s := range started {
			s.stop()
		}
		started = nil
		return cpuOfChildren()
	}
	theirs, _ := g.command("`kyverno version`", "kyverno", "version")
	race(theirs, ours)
	g.faster("Start to SERVING, against `kyverno version`", 5, ours, theirs)
}

func compileCommand(g *group) {
	folder := must(filepath.Abs(*library))
	if *library == "" {
		folder = "library"
		for i := range scaled(libraryPolicies) {
			g.write(fmt.Sprintf("library/%d/policy.yaml", i), g.policy(i))
		}
	}
	theirs, names := g.command("`kubectl label --local`", "kubectl", "label", "--local", "-R", "-f", folder, "a=b", "-o", "name")
	count := strings.Count(names, "\n")
	ours, printed := g.command(fmt.Sprintf("`policyc compile`, %d", count), os.Getenv("POLICYC"), "compile", "--offline", folder)
	expect(strings.Contains(printed, "- pods\n"), "no webhook is about Pods")
	race(theirs, ours)
	g.faster("`policyc compile` on the library, against kubectl reading it", 3, ours, theirs)
}

func otherCommands(g *group) {
	pod, policies := g.write("pod.yaml", samplePod()), g.write("policies.yaml", many(scaled(100), g.policy)...)
	webhooks := g.write("webhooks.yaml", many(scaled(600), g.configuration)...)
	policyc := func(detail string, arguments ...string) *row {
		r, _ := g.command(fmt.Sprintf("`policyc %s`, %s", arguments[0], detail), os.Getenv("POLICYC"), arguments...)
		return r
	}
	race(
		policyc("1 kind", "resolve", "--offline", "Pod"),
		policyc("CEL", "eval", "--cel", imagesInCEL, pod),
		policyc("100 policies", "default", policies),
		policyc("100 policies", "explain", "--offline", policies, "--object", pod),
		policyc("600 webhooks", "check", "--offline", webhooks, "-o", "json"),
	)
}

func fromPython(g *group) {
	calling := func(name, work string, inputs []string, items int) *row {
		s, answered := g.launch(), 0
		r := g.worker(name, job{Work: work, Inputs: inputs, Address: s.address}, &answered, "python3", os.Getenv("PYTHON_WORKER"))
		expect(answered == items, "%s: %d answers, not %d", name, answered, items)
		return s.serves(r)
	}
	policies, webhooks := g.policies(1000, asJSON), g.configurations(600)
	race(
		calling("Describe, the empty call", "describe", nil, 1),
		calling("Resolve 1 kind", "resolve", []string{"Pod"}, 1),
		calling("Compile 1, cached", "compile", policies[:1], 1),
		calling("Compile 1000, cold", "compile-unseen", policies, len(policies)),
		calling("Compile 1000, cached", "compile", policies, len(policies)),
		calling("Check 600, default profile", "check", webhooks, len(webhooks)),
		calling("Generate, a plan, policy cached", "generate", []string{asJSON(settingsPolicy()), asJSON(g.tenant(0))}, 1),
	)
}
