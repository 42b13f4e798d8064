package policyc

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "policyc.example/policyc/policycv1"
)

const reopenPause = 200 * time.Millisecond

// errReopen ends a stream that is worth opening again.
var errReopen = errors.New("the stream broke")

// ReconcileUpdate is one response of Reconcile, with what the earlier ones said.
type ReconcileUpdate struct {
	*pb.ReconcileResponse
	// All has the status of every policy. It is valid until the handler returns.
	All map[PolicyKey]*pb.PolicyStatus
}

// Reconcile holds a Reconcile stream open, across restarts of the sidecar, and passes each response to
// handle. It returns when ctx ends, the server refuses the request, or handle fails.
func (c *Client) Reconcile(ctx context.Context, request *pb.ReconcileRequest, handle func(ReconcileUpdate) error) error {
	return keepOpen(ctx, func(ctx context.Context) error {
		stream, err := c.RPC.Reconcile(ctx, request)
		if err != nil {
			return classify(err, nil)
		}
		all := map[PolicyKey]*pb.PolicyStatus{}
		for {
			response, err := stream.Recv()
			if err != nil {
				return classify(err, stream)
			}
			for _, removed := range response.GetRemoved() {
				delete(all, KeyOf(removed))
			}
			for _, changed := range response.GetPolicies() {
				all[KeyOf(changed.GetPolicy())] = changed
			}
			if err := handle(ReconcileUpdate{response, all}); err != nil {
				return err
			}
		}
	})
}

// keepOpen runs one stream after another, each with a context that ends with it.
func keepOpen(ctx context.Context, run func(context.Context) error) error {
	for {
		streamCtx, cancel := context.WithCancel(ctx)
		err := run(streamCtx)
		cancel()
		if ctx.Err() == nil && !errors.Is(err, errReopen) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(reopenPause):
		}
	}
}

// classify tells a server that went away or is busy from one that refuses the request itself.
func classify(err error, stream grpc.ClientStream) error {
	busy := stream != nil && len(stream.Trailer().Get("grpc-retry-pushback-ms")) > 0
	if busy || errors.Is(err, io.EOF) || status.Code(err) == codes.Unavailable {
		return errReopen
	}
	return err
}
