package policyc

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strings"

	"google.golang.org/protobuf/proto"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	pb "policyc.example/policyc/policycv1"
)

// Compiled is the answer to Compile.
type Compiled struct {
	Configurations
	// Policies has one status for each policy, in input order.
	Policies []*pb.PolicyStatus
	// Diagnostics concern no single policy.
	Diagnostics []*pb.Diagnostic
	// UpToDate tells that the request's live configurations need no write.
	UpToDate bool
}

// Compile compiles policies into webhook configurations.
func (c *Client) Compile(ctx context.Context, request *pb.CompileRequest) (*Compiled, error) {
	response, err := c.RPC.Compile(ctx, request)
	if err != nil {
		return nil, err
	}
	configurations, err := decodeConfigurations(response.GetConfigurations())
	if err != nil {
		return nil, err
	}
	return &Compiled{configurations, response.GetPolicies(), response.GetDiagnostics(), response.GetUpToDate()}, nil
}

// ErrNoMatch is in the error for a kind or resource that the cluster does not serve.
var ErrNoMatch = errors.New("no match")

// ResourceFor is the resource that stores a kind. An empty version means the preferred one.
func (c *Client) ResourceFor(ctx context.Context, kind schema.GroupVersionKind) (schema.GroupVersionResource, error) {
	query := strings.Join([]string{kind.Group, cmp.Or(kind.Version, "*"), kind.Kind}, "/")
	found, err := c.resolve(ctx, &pb.ResolveRequest{Kinds: []string{query}}, kind.Group, kind.Version)
	return schema.GroupVersionResource{Group: found.GetGroup(), Version: found.GetVersion(), Resource: found.GetResource()}, err
}

// KindFor is the kind that a resource stores. An empty version means the preferred one.
func (c *Client) KindFor(ctx context.Context, resource schema.GroupVersionResource) (schema.GroupVersionKind, error) {
	query := resource.GroupResource().String()
	if resource.Version != "" && resource.Group != "" {
		query = strings.Join([]string{resource.Resource, resource.Version, resource.Group}, ".")
	}
	found, err := c.resolve(ctx, &pb.ResolveRequest{Resources: []string{query}}, resource.Group, resource.Version)
	return schema.GroupVersionKind{Group: found.GetGroup(), Version: found.GetVersion(), Kind: found.GetKind()}, err
}

// resolve picks from the answer, which holds every version unless the query names one.
func (c *Client) resolve(ctx context.Context, request *pb.ResolveRequest, group, version string) (*pb.Resource, error) {
	response, err := c.RPC.Resolve(ctx, request)
	if err != nil {
		return nil, err
	}
	resolution := response.GetResolutions()[0]
	for _, found := range resolution.GetResources() {
		if found.GetGroup() == group && (found.GetVersion() == version || version == "" && found.GetPreferred()) {
			return found, nil
		}
	}
	if diagnostics := resolution.GetDiagnostics(); len(diagnostics) > 0 {
		return nil, fmt.Errorf("%w: %s", ErrNoMatch, diagnostics[0].GetMessage())
	}
	return nil, fmt.Errorf("%w: %s is not in group %q, version %q", ErrNoMatch, resolution.GetQuery(), group, version)
}

// Default answers the admission of a policy with a patch that fills in its defaults.
func (c *Client) Default(ctx context.Context, request *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
	text, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	subject := &pb.DefaultRequest_AdmissionRequest{AdmissionRequest: string(text)}
	response, err := c.RPC.Default(ctx, &pb.DefaultRequest{Subject: subject})
	if err != nil {
		return nil, err
	}
	var review admissionv1.AdmissionReview
	if err := json.Unmarshal([]byte(response.GetAdmissionReview()), &review); err != nil {
		return nil, err
	}
	return review.Response, nil
}

// Enqueue hands an admission to the cluster's generate policies. If any rule is concerned, an
// UpdateRequest is stored for [Client.Reconcile] to process, and the state is pending.
func (c *Client) Enqueue(ctx context.Context, request *admissionv1.AdmissionRequest) (*pb.GenerateResponse, error) {
	text, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	cause := &pb.GenerateRequest_AdmissionRequest{AdmissionRequest: string(text)}
	return c.RPC.Generate(ctx, &pb.GenerateRequest{Cause: cause, Mode: pb.GenerateRequest_MODE_ENQUEUE})
}

// Generate yields every page of the answer, and stops after an error.
func (c *Client) Generate(ctx context.Context, request *pb.GenerateRequest) iter.Seq2[*pb.GenerateResponse, error] {
	return func(yield func(*pb.GenerateResponse, error) bool) {
		next := proto.CloneOf(request)
		for {
			page, err := c.RPC.Generate(ctx, next)
			next.PageToken = page.GetNextPageToken()
			if !yield(page, err) || next.PageToken == "" {
				return
			}
		}
	}
}
