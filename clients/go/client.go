// Package policyc is the Go client of the policyc sidecar.
//
// It holds no policy logic. Requests are the messages of package policycv1, whose text fields [Encode]
// fills from objects; answers come back in the types that controllers use. A call waits, for as long
// as its context allows, until the sidecar is up and knows its cluster's kinds.
package policyc

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	_ "google.golang.org/grpc/health" // Lets the connection follow the server's health.
	"google.golang.org/protobuf/proto"

	pb "policyc.example/policyc/policycv1"
)

// SidecarAddress is where the sidecar of deploy/sidecar listens.
const SidecarAddress = "unix:///run/policyc/policyc.sock"

const (
	maxResponseBytes = 256 << 20
	// With a fixed flow window, gRPC does not ping the server after every response to tune one.
	windowBytes = 4 << 20
	// A thousand policies then take a few system calls.
	bufferBytes = 256 << 10
)

// Calls go only to servers that are SERVING, and wait while there is none. Of gRPC's balancers,
// round_robin is the one that checks health.
const serviceConfig = `{
	"loadBalancingConfig": [{"round_robin": {}}],
	"healthCheckConfig": {"serviceName": ""},
	"methodConfig": [{"name": [{"service": "policyc.v1.PolicyService"}], "waitForReady": true}]
}`

// Client is a connection to policyc. It reconnects by itself, and is safe for concurrent use.
type Client struct {
	// RPC makes any call with the contract's own types.
	RPC pb.PolicyServiceClient

	connection *grpc.ClientConn
}

// Connect returns once the server at address is serving, or with an error when ctx ends.
//
// The address is "unix:///PATH" or "HOST:PORT". For mutual TLS, pass [grpc.WithTransportCredentials].
func Connect(ctx context.Context, address string, options ...grpc.DialOption) (*Client, error) {
	// A sidecar is back within moments, and gRPC's own pauses grow to two minutes.
	pauses := backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second}
	defaults := []grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultServiceConfig(serviceConfig),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: pauses, MinConnectTimeout: 5 * time.Second}),
		grpc.WithStaticStreamWindowSize(windowBytes),
		grpc.WithStaticConnWindowSize(2 * windowBytes),
		grpc.WithWriteBufferSize(bufferBytes),
		grpc.WithReadBufferSize(bufferBytes),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxResponseBytes), grpc.ForceCodec(unpooled{})),
		grpc.WithPerRPCCredentials(responseLimit{"policyc-max-response-bytes": strconv.Itoa(maxResponseBytes)}),
	}
	connection, err := grpc.NewClient(address, append(defaults, options...)...)
	if err != nil {
		return nil, fmt.Errorf("policyc at %s: %w", address, err)
	}
	client := &Client{RPC: pb.NewPolicyServiceClient(connection), connection: connection}
	if _, err := client.RPC.Describe(ctx, &pb.DescribeRequest{}); err != nil {
		_ = client.Close()
		return nil, fmt.Errorf("policyc at %s is not serving: %w", address, err)
	}
	return client, nil
}

// Close ends the connection and its calls.
func (c *Client) Close() error {
	return c.connection.Close()
}

// unpooled is protobuf in buffers of each message's own size. gRPC's pool would take and clear a whole
// MiB for every message over 32 KiB.
type unpooled struct{}

func (unpooled) Name() string { return "proto" }

func (unpooled) Marshal(message any) ([]byte, error) {
	return proto.Marshal(message.(proto.Message))
}

func (unpooled) Unmarshal(encoded []byte, message any) error {
	return proto.Unmarshal(encoded, message.(proto.Message))
}

// responseLimit tells the server how large a response is welcome. Credentials are gRPC's one hook for
// a header on every call, unary or streaming.
type responseLimit map[string]string

var _ credentials.PerRPCCredentials = responseLimit{}

func (r responseLimit) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return r, nil
}

func (responseLimit) RequireTransportSecurity() bool { return false }
