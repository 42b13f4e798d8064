package main

import (
	"fmt"
	"os"
	"regexp"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"policyc.example/policyc"
	pb "policyc.example/policyc/policycv1"
)

func creation(trigger string) *pb.GenerateRequest_Event {
	return &pb.GenerateRequest_Event{Event: &pb.Event{Object: trigger}}
}

// plan is the one object that the policy makes for the trigger.
func (g *group) plan(s *sidecar, policies []string, trigger string) *unstructured.Unstructured {
	request := &pb.GenerateRequest{Policies: policies, Cause: creation(trigger), Snapshot: &pb.Snapshot{}}
	return must(policyc.Decode(must(s.RPC.Generate(g.ctx, request)).GetActions()[0].GetObject()))
}

// content leaves out the labels, which name the generator.
func content(generated *unstructured.Unstructured) []string {
	return []string{generated.GetKind(), generated.GetNamespace(), generated.GetName(), asJSON(generated.Object["data"])}
}

var settingsLine = regexp.MustCompile(`(?m)^  (team|url): .*`)

func generateOneTrigger(g *group) {
	policies, trigger := []string{asJSON(settingsPolicy())}, asJSON(g.tenant(0))
	s := g.launch()
	work := job{Work: "generate", Inputs: []string{policies[0], trigger}}
	kyverno := original(g, "Kyverno matches and renders", work, func(theirs object) {
		sameItems("the object", content(g.plan(s, policies, trigger)), content(&unstructured.Unstructured{Object: theirs}))
	})
	cached := g.calls("Generate, a plan, policy cached", func(s *sidecar) { g.plan(s, policies, trigger) })
	race(kyverno, cached, s.serves(timed("Generate, a plan, policy cold", func() func() {
		unseen := g.unseen(policies)
		return func() { g.plan(s, unseen, trigger) }
	})))
	g.faster("Generate for one trigger, against Kyverno in process", 2, cached, kyverno)

	policy := g.write("settings.yaml", settingsPolicy())
	commands := func(count int) (theirs *row) {
		triggers := g.write("tenants.yaml", many(count, g.tenant)...)
		theirs, expected := g.command(fmt.Sprintf("`kyverno apply`, %d", count), "kyverno", "apply", policy, "--resource", triggers)
		ours, printed := g.command(fmt.Sprintf("`policyc generate`, %d", count), os.Getenv("POLICYC"), "generate", policy, "--trigger", triggers, "--offline")
		sameItems("the data", settingsLine.FindAllString(printed, -1), settingsLine.FindAllString(expected, -1))
		race(theirs, ours)
		return theirs
	}
	// The difference takes out what the command spends on starting.
	count := scaled(1000)
	one, all := commands(1), commands(count)
	perTrigger := (all.each(all.caller) - one.each(one.caller)) / time.Duration(count-1)
	g.cheaper("Generate's CPU, both processes, against the kyverno CLI's per trigger", 10, cached.each(cached.caller+cached.server), perTrigger)
}

func generateOnCluster(g *group) {
	c := g.clusterWith(20)
	policy := asJSON(settingsPolicy())
	c.create(g, decoded(policy))
	defer func() { check(c.Delete(g.ctx, decoded(policy))) }()
	inMode := func(name string, mode pb.GenerateRequest_Mode, state pb.GenerateResponse_State) *row {
		s := g.launch(append(c.flags(), "--allow-writes", "--namespace", "default")...)
		return s.serves(timed(name, func() func() {
			tenant := decoded(asJSON(g.tenant(0)))
			tenant.SetName(g.newStamp())
			c.create(g, tenant)
			request := &pb.GenerateRequest{Cause: creation(asJSON(tenant)), Mode: mode}
			return func() {
				response := must(s.RPC.Generate(g.ctx, request))
				expect(response.GetState() == state, "%s: %v", name, response)
			}
		}))
	}
	race(
		inMode("Generate, plan", pb.GenerateRequest_MODE_PLAN, pb.GenerateResponse_STATE_COMPLETED),
		inMode("Generate, apply", pb.GenerateRequest_MODE_APPLY, pb.GenerateResponse_STATE_COMPLETED),
		inMode("Generate, enqueue", pb.GenerateRequest_MODE_ENQUEUE, pb.GenerateResponse_STATE_PENDING),
	)
}
