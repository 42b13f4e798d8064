package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	registration "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"policyc.example/policyc"
	pb "policyc.example/policyc/policycv1"
)

// Rows of changes alternate between these, or stay with the first.
var editedKinds = []string{"LimitRange", "ResourceQuota"}

func (g *group) compile(s *sidecar, texts []string) *policyc.Compiled {
	compiled := must(s.Compile(g.ctx, &pb.CompileRequest{Manifests: texts}))
	expect(len(compiled.Policies) == len(texts), "%d statuses for %d policies", len(compiled.Policies), len(texts))
	for _, status := range compiled.Policies {
		if !status.GetReady() {
			panic(status)
		}
	}
	return compiled
}

func (g *group) coldCompile(texts []string, flags ...string) *row {
	s := g.launch(flags...)
	return s.serves(timed(fmt.Sprintf("Compile %d, cold", len(texts)), func() func() {
		unseen := g.unseen(texts)
		return func() { g.compile(s, unseen) }
	}))
}

func (g *group) cachedCompile(texts []string, flags ...string) *row {
	return g.calls(fmt.Sprintf("Compile %d, cached", len(texts)), func(s *sidecar) { g.compile(s, texts) }, flags...)
}

func compileSizes(format func(any) string) func(*group) {
	return func(g *group) {
		for _, count := range []int{1, 100, 1000, 10_000} {
			texts := g.policies(count, format)
			race(g.coldCompile(texts), g.cachedCompile(texts))
		}
	}
}

func compileWithTwoClients(g *group) {
	const calls = 8
	texts := g.policies(1000, asJSON)
	among := func(count int) *row {
		s := g.launch()
		clients := many(count, func(int) *sidecar { return &sidecar{Client: must(policyc.Connect(g.ctx, s.address))} })
		return s.serves(timed(fmt.Sprintf("%d cold Compiles of %d, shared by %d", calls, len(texts), count), func() func() {
			requests := many(calls, func(int) []string { return g.unseen(texts) })
			return func() {
				var running sync.WaitGroup
				for i, client := range clients {
					running.Go(func() {
						for _, request := range requests[i*calls/count:][:calls/count] {
							g.compile(client, request)
						}
					})
				}
				running.Wait()
			}
		}))
	}
	one, two := among(1), among(2)
	race(one, two)
	g.faster("Two clients' large calls, against one's", 1.7, two, one)
}

// follow runs a stream until the group ends, and passes on its updates.
func follow[Update any](g *group, stream func(context.Context, func(Update) error) error) func() Update {
	ctx, cancel := context.WithCancelCause(g.ctx)
	g.cleanups = append(g.cleanups, func() { cancel(nil) })
	updates := make(chan Update, 1024)
	go func() {
		cancel(stream(ctx, func(update Update) error {
			updates <- update
			return nil
		}))
	}()
	return func() Update {
		select {
		case update := <-updates:
			return update
		case <-ctx.Done():
			panic(context.Cause(ctx))
		}
	}
}

// synced opens Sync with these policies, and returns what sends one more and awaits its answer.
func (g *group) synced(s *sidecar, texts []string) func(*unstructured.Unstructured) policyc.SyncUpdate {
	set := &policyc.PolicySet{}
	for _, text := range texts {
		check(set.Upsert(decoded(text)))
	}
	set.MarkSynced()
	next := follow(g, func(ctx context.Context, handle func(policyc.SyncUpdate) error) error {
		return s.Sync(ctx, set, nil, handle)
	})
	expect(len(next().Policies) == len(texts), "Sync did not answer for every policy")
	return func(policy *unstructured.Unstructured) policyc.SyncUpdate {
		check(set.Upsert(policy))
		return next()
	}
}

// oneChange is a row of edits to one policy, which change the webhooks or leave them as they are.
func (g *group) oneChange(texts []string, reroutes bool, flags ...string) *row {
	s := g.launch(flags...)
	upsert, turn := g.synced(s, texts), 0
	upsert(g.edited(editedKinds[0]))
	outcome := map[bool]string{true: "change", false: "stay"}[reroutes]
	return s.serves(timed(fmt.Sprintf("Sync, 1 edit among %d, webhooks %s", len(texts), outcome), func() func() {
		if reroutes {
			turn++
		}
		policy := g.edited(editedKinds[turn%2])
		return func() {
			expect((upsert(policy).Configurations != nil) == reroutes, "the webhooks did not %s", outcome)
		}
	}))
}

func syncSizes(g *group) {
	for _, count := range []int{100, 1000, 10_000} {
		texts := g.policies(count, asJSON)
		race(g.oneChange(texts, false), g.oneChange(texts, true))
	}
}

func compileBesideKyverno(g *group) {
	c := g.clusterWith(20)
	texts, s := g.policies(1000, asJSON), g.launch(c.flags()...)
	work := job{Work: "compile", Inputs: texts, Kubeconfig: c.kubeconfig}
	kyverno := original(g, "Kyverno builds both configurations", work, func(theirs policyc.Configurations) {
		sameItems("routes", routes(g.compile(s, texts).Configurations), routes(theirs))
	})
	fromObjects := s.serves(timed(fmt.Sprintf("Encode and Compile %d, cold", len(texts)), func() func() {
		objects := convert(g.unseen(texts), decoded)
		return func() { g.compile(s, must(policyc.Encode(objects...))) }
	}))
	cold, stay, change := g.coldCompile(texts, c.flags()...), g.oneChange(texts, false, c.flags()...), g.oneChange(texts, true, c.flags()...)
	race(kyverno, cold, fromObjects, g.cachedCompile(texts, c.flags()...), stay, change)
	g.faster("Cold Compile of 1,000 policies, against Kyverno in process", 10, cold, kyverno)
	g.faster("The same, with encoding the policies in Go", 10, fromObjects, kyverno)
	g.faster("Sync, an edit that changes the webhooks, against Kyverno's rebuild", 100, change, kyverno)
	g.faster("Sync, an edit that does not", 100, stay, kyverno)
}

// routes is the resources and operations that reach some webhook. How they are spread over webhooks, and
// by which selectors, differs by design. So do CONNECT, which none of these resources can get, and
// services/status, which policyc adds to a Service.
func routes(configurations policyc.Configurations) []string {
	found := map[string]bool{}
	add := func(phase string, rules []registration.RuleWithOperations) {
		for _, rule := range rules {
			for _, group := range rule.APIGroups {
				for _, resource := range rule.Resources {
					for _, operation := range rule.Operations {
						if operation != registration.Connect && resource != "services/status" {
							found[fmt.Sprint(phase, " ", operation, " ", group, "/", resource)] = true
						}
					}
				}
			}
		}
	}
	for _, webhook := range configurations.Validating.Webhooks {
		add("validating", webhook.Rules)
	}
	for _, webhook := range configurations.Mutating.Webhooks {
		add("mutating", webhook.Rules)
	}
	return slices.Collect(maps.Keys(found))
}

func sameItems(what string, ours, theirs []string) {
	only := func(these, others []string) []string {
		return slices.DeleteFunc(slices.Clone(these), func(item string) bool { return slices.Contains(others, item) })
	}
	extra, missing := only(ours, theirs), only(theirs, ours)
	expect(len(ours) > 0 && len(extra)+len(missing) == 0, "%s: only policyc has %q, and only its peer %q", what, extra, missing)
}
