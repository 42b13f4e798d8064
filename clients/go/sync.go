package policyc

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	pb "policyc.example/policyc/policycv1"
)

// A message is closed once it holds this much, far below the server's limit.
const batchBytes = 1 << 20

// PolicySet is the caller's side of Sync: it remembers the policies, so that it can send them all again
// after a reconnect. Its methods never wait for the server, and so suit an informer's handlers.
//
// The zero value is an empty set. It is safe for concurrent use, with one [Client.Sync] at a time.
type PolicySet struct {
	mutex    sync.Mutex
	policies map[PolicyKey]string
	live     []string
	synced   bool
	revision uint64

	// What the open stream has yet to be told, if there is one.
	unsent *unsent
}

type unsent struct {
	policies map[PolicyKey]*pb.ObjectRef
	live     bool
	wake     chan struct{}
}

// SyncUpdate is one response of Sync.
type SyncUpdate struct {
	// Configurations is nil when they did not change.
	Configurations *Configurations
	// Policies are those whose status changed; after a reconnect, all of them.
	Policies    []*pb.PolicyStatus
	Diagnostics []*pb.Diagnostic
	// Revision is that of the last change taken into account; compare [PolicySet.Revision].
	Revision uint64
}

// Upsert adds or replaces a policy.
func (s *PolicySet) Upsert(policy *unstructured.Unstructured) error {
	text, err := encode(policy)
	if err != nil {
		return err
	}
	s.change(func() { s.policies[s.touch(policy)] = text })
	return nil
}

// Delete removes a policy.
func (s *PolicySet) Delete(policy *unstructured.Unstructured) {
	s.change(func() { delete(s.policies, s.touch(policy)) })
}

// SetLive gives the webhook configurations as the cluster holds them now.
func (s *PolicySet) SetLive(configurations ...runtime.Object) error {
	texts, err := Encode(configurations...)
	if err != nil {
		return err
	}
	s.change(func() {
		s.live = texts
		if s.unsent != nil {
			s.unsent.live = true
		}
	})
	return nil
}

// MarkSynced tells that the initial list is complete. Nothing is answered before that.
func (s *PolicySet) MarkSynced() {
	s.change(func() { s.synced = true })
}

// Revision counts the changes so far.
func (s *PolicySet) Revision() uint64 {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.revision
}

func (s *PolicySet) change(apply func()) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.policies == nil {
		s.policies = map[PolicyKey]string{}
	}
	apply()
	s.revision++
	if s.unsent != nil {
		select {
		case s.unsent.wake <- struct{}{}:
		default:
		}
	}
}

func (s *PolicySet) touch(policy *unstructured.Unstructured) PolicyKey {
	ref := &pb.ObjectRef{
		ApiVersion: policy.GetAPIVersion(), Kind: policy.GetKind(),
		Namespace: policy.GetNamespace(), Name: policy.GetName(),
	}
	key := KeyOf(ref)
	if s.unsent != nil {
		s.unsent.policies[key] = ref
	}
	return key
}

// restart makes everything unsent, for a new stream.
func (s *PolicySet) restart() *unsent {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.unsent = &unsent{policies: map[PolicyKey]*pb.ObjectRef{}, live: true, wake: make(chan struct{}, 1)}
	for key := range s.policies {
		s.unsent.policies[key] = nil
	}
	s.unsent.wake <- struct{}{}
	return s.unsent
}

// take turns what is unsent into messages. Only the last one says synced, or deletes anything, so that
// no answer in between lacks a policy.
func (s *PolicySet) take(from *unsent, lastRevision uint64) []*pb.SyncRequest {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	var full []*pb.SyncRequest
	last, size := &pb.SyncRequest{Synced: s.synced, Revision: s.revision}, 0
	for key, ref := range from.policies {
		text, exists := s.policies[key]
		if !exists {
			last.Deletes = append(last.Deletes, ref)
			continue
		}
		last.Upserts = append(last.Upserts, text)
		if size += len(text); size >= batchBytes {
			full = append(full, &pb.SyncRequest{Upserts: last.Upserts, Revision: lastRevision})
			last.Upserts, size = nil, 0
		}
	}
	if from.live {
		last.Live = s.live
	}
	clear(from.policies)
	from.live = false
	return append(full, last)
}

func (s *PolicySet) send(ctx context.Context, stream pb.PolicyService_SyncClient, options *pb.CompileOptions) {
	var revision uint64
	for pending := s.restart(); ; {
		select {
		case <-ctx.Done():
			return
		case <-pending.wake:
		}
		for _, request := range s.take(pending, revision) {
			request.Options, options, revision = options, nil, request.GetRevision()
			if stream.Send(request) != nil {
				return // Recv reports why.
			}
		}
	}
}

// Sync compiles set as it changes, across restarts of the sidecar, and passes each response to handle.
// It returns when ctx ends, the server refuses a request, or handle fails.
func (c *Client) Sync(ctx context.Context, set *PolicySet, options *pb.CompileOptions, handle func(SyncUpdate) error) error {
	// The last stream's sender must be gone before the next one claims the set.
	var sender sync.WaitGroup
	defer sender.Wait()
	return keepOpen(ctx, func(ctx context.Context) error {
		sender.Wait()
		stream, err := c.RPC.Sync(ctx)
		if err != nil {
			return classify(err, nil)
		}
		sender.Go(func() { set.send(ctx, stream, options) })
		for {
			response, err := stream.Recv()
			if err != nil {
				return classify(err, stream)
			}
			update := SyncUpdate{nil, response.GetPolicies(), response.GetDiagnostics(), response.GetRevision()}
			if texts := response.GetConfigurations(); texts != nil {
				configurations, err := decodeConfigurations(texts)
				if err != nil {
					return err
				}
				update.Configurations = &configurations
			}
			if err := handle(update); err != nil {
				return err
			}
		}
	})
}
