package main

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"

	"sigs.k8s.io/controller-runtime/pkg/log"

	"policyc.example/policyc"
	pb "policyc.example/policyc/policycv1"
)

// reconciler only watches until this replica leads, and writes from then on. A manager that loses the
// lease stops, which ends the stream and with it the writing.
type reconciler struct {
	sidecar *policyc.Client
	options *pb.CompileOptions
	routes  *routes
	elected <-chan struct{}
}

func (*reconciler) NeedLeaderElection() bool { return false }

func (r *reconciler) Start(ctx context.Context) error {
	following, stopFollowing := context.WithCancel(ctx)
	defer stopFollowing()
	go func() {
		select {
		case <-r.elected:
			stopFollowing()
		case <-following.Done():
		}
	}()
	if err := r.hold(following, &pb.ReconcileRequest{Writes: pb.ReconcileRequest_WRITES_NONE}); err != nil {
		return err
	}
	return r.hold(ctx, &pb.ReconcileRequest{Writes: pb.ReconcileRequest_WRITES_ALL, Generate: true})
}

// hold returns nil when ctx ends.
func (r *reconciler) hold(ctx context.Context, request *pb.ReconcileRequest) error {
	request.Options = r.options
	err := r.sidecar.Reconcile(ctx, request, func(update policyc.ReconcileUpdate) error {
		r.routes.set(update.All)
		for _, status := range update.GetPolicies() {
			log.Log.Info("compiled", "policy", status.GetPolicy().GetName(), "ready", status.GetReady())
		}
		for _, diagnostic := range update.GetDiagnostics() {
			log.Log.Info(diagnostic.GetMessage(), "code", diagnostic.GetCode())
		}
		return nil
	})
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// routes knows which policies each webhook path is for.
type routes struct {
	byPath atomic.Pointer[map[string][]string]
}

func (r *routes) set(statuses map[policyc.PolicyKey]*pb.PolicyStatus) {
	byPath := map[string][]string{}
	for policy, status := range statuses {
		for _, path := range status.GetPaths() {
			byPath[path] = append(byPath[path], policy.Name)
		}
	}
	r.byPath.Store(&byPath)
}

func (r *routes) policiesAt(path string) []string {
	if byPath := r.byPath.Load(); byPath != nil {
		return (*byPath)[path]
	}
	return nil
}

// ready keeps requests from a replica that does not know the policies yet.
func (r *routes) ready(*http.Request) error {
	if r.byPath.Load() == nil {
		return errors.New("the policies are not listed yet")
	}
	return nil
}
