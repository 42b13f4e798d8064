package main

import (
	"fmt"
	"slices"
	"strings"

	registration "k8s.io/api/admissionregistration/v1"
	"sigs.k8s.io/yaml"

	"policyc.example/policyc"
	pb "policyc.example/policyc/policycv1"
)

const (
	imagesInJMESPath = "spec.containers[].image"
	imagesInCEL      = "spec.containers.map(c, c.image)"
)

// emptyCall is the floor for all others: Describe takes nothing, and answers from memory.
func (g *group) emptyCall() *row {
	return g.calls("Describe, the empty call", func(s *sidecar) { must(s.RPC.Describe(g.ctx, &pb.DescribeRequest{})) })
}

func smallCalls(g *group) {
	texts := g.policies(1, asJSON)
	empty, resolve, compile := g.emptyCall(), g.resolving("Resolve 1 kind", &pb.ResolveRequest{Kinds: []string{"Pod"}}), g.cachedCompile(texts)
	undecoded := g.calls("Compile 1, cached, answer left as text", func(s *sidecar) {
		must(s.RPC.Compile(g.ctx, &pb.CompileRequest{Manifests: texts}))
	})
	race(empty, resolve, compile, undecoded)
	g.within("Resolve of 1 kind, against an empty call", 1.25, resolve, empty)
	g.within("Cached Compile of 1 policy, against an empty call", 2, compile, empty)

	data := asJSON(samplePod())
	evaluate := func(name string, request *pb.EvaluateRequest) *row {
		request.Data = data
		return g.calls(name, func(s *sidecar) {
			expect(strings.Count(must(s.RPC.Evaluate(g.ctx, request)).GetValue(), "app:") == 3, "%s: images are missing", name)
		})
	}
	race(
		evaluate("Evaluate JMESPath, cached", &pb.EvaluateRequest{Expression: &pb.EvaluateRequest_Jmespath{Jmespath: imagesInJMESPath}}),
		evaluate("Evaluate CEL, cached", &pb.EvaluateRequest{Expression: &pb.EvaluateRequest_Cel{Cel: imagesInCEL}}),
		g.calls("Default", func(s *sidecar) {
			request := &pb.DefaultRequest{Subject: &pb.DefaultRequest_Policy{Policy: texts[0]}}
			expect(must(s.RPC.Default(g.ctx, request)).GetPatch() != "[]", "Default added nothing")
		}),
	)
}

func (g *group) resolve(s *sidecar, request *pb.ResolveRequest) []*pb.Resolution {
	resolutions := must(s.RPC.Resolve(g.ctx, request)).GetResolutions()
	expect(len(resolutions[0].GetResources()) > 0, "the first kind was not found")
	return resolutions
}

func (g *group) resolving(name string, request *pb.ResolveRequest, flags ...string) *row {
	return g.calls(name, func(s *sidecar) { g.resolve(s, request) }, flags...)
}

func resolveWithGivenCRDs(g *group) {
	for _, count := range []int{20, 1000} {
		crds := many(scaled(count), func(i int) string { return asJSON(definition(i)) })
		request := &pb.ResolveRequest{Kinds: []string{customKind(0).name}, Crds: crds}
		race(g.resolving(fmt.Sprintf("Resolve 1 kind, %d CRDs in the request", len(crds)), request))
	}
}

func explainSizes(g *group) {
	event := &pb.ExplainRequest_Event{Event: &pb.Event{Object: asJSON(samplePod())}}
	for _, count := range []int{100, 1000, 10_000} {
		request := &pb.ExplainRequest{Manifests: g.policies(count, asJSON), Request: event}
		race(g.calls(fmt.Sprintf("Explain %d, cached", len(request.Manifests)), func(s *sidecar) {
			routes := must(s.RPC.Explain(g.ctx, request)).GetRoutes()
			expect(slices.ContainsFunc(routes, (*pb.Route).GetReached), "a Pod reaches no webhook")
		}))
	}
}

func (g *group) configurations(count int) []string {
	return many(scaled(count), func(i int) string { return asJSON(g.configuration(i)) })
}

func (g *group) check(s *sidecar, request *pb.CheckRequest) []*pb.Verdict {
	verdicts := must(s.RPC.Check(g.ctx, request)).GetVerdicts()
	expect(len(verdicts) == len(request.Manifests), "verdicts are missing")
	return verdicts
}

func checkSizes(g *group) {
	checking := func(texts []string, how string, profile pb.Profile, remediate bool) *row {
		request := &pb.CheckRequest{Manifests: texts, Profile: profile, Remediate: remediate}
		return g.calls(fmt.Sprintf("Check %d, %s", len(texts), how), func(s *sidecar) { g.check(s, request) })
	}
	for _, count := range []int{1, 600, 6000} {
		texts, s := g.configurations(count), g.launch()
		gardeners := func(texts []string) []*pb.Verdict {
			return g.check(s, &pb.CheckRequest{Manifests: texts, Profile: pb.Profile_PROFILE_GARDENER})
		}
		gardener := original(g, fmt.Sprintf("Gardener judges %d", len(texts)), job{Work: "check", Inputs: texts}, func(theirs []bool) {
			expect(slices.Equal(convert(gardeners(texts), (*pb.Verdict).GetProblematic), theirs), "Gardener's verdicts differ")
		})
		ours := checking(texts, "Gardener's profile", pb.Profile_PROFILE_GARDENER, false)
		if count != 600 {
			race(gardener, ours)
			continue
		}
		objects := convert(texts, func(text string) (typed *registration.ValidatingWebhookConfiguration) {
			check(yaml.Unmarshal([]byte(text), &typed))
			return typed
		})
		fromObjects := s.serves(timed("The same, with Encode", again(func() { gardeners(must(policyc.Encode(objects...))) })))
		race(gardener, ours, fromObjects,
			checking(texts, "default profile", pb.Profile_PROFILE_KUBERNETES, false),
			checking(texts, "default profile, with remedies", pb.Profile_PROFILE_KUBERNETES, true))
		g.faster("Check of 600 webhooks, against Gardener in process", 10, ours, gardener)
		g.faster("The same, with encoding the webhooks in Go", 10, fromObjects, gardener)
	}
}
