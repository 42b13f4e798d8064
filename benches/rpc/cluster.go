package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/restmapper"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"policyc.example/policyc"
	pb "policyc.example/policyc/policycv1"
)

var kyvernoCRDs = []string{
	"kyverno.io_clusterpolicies.yaml",
	"kyverno.io_updaterequests.yaml",
	"policies.kyverno.io_validatingpolicies.yaml",
}

// A cluster is a throwaway API server on loopback.
type cluster struct {
	client.Client
	environment *envtest.Environment
	kubeconfig  string
	customKinds int
}

// clusterWith is the run's cluster, grown to so many generated CRDs.
func (g *group) clusterWith(crds int) *cluster {
	if g.cluster == nil {
		g.startCluster()
	}
	c := g.cluster
	for ; c.customKinds < scaled(crds); c.customKinds++ {
		c.create(g, decoded(asJSON(definition(c.customKinds))))
	}
	s, request := g.launch(c.flags()...), &pb.ResolveRequest{Kinds: []string{"Widget*"}}
	defer s.stop()
	for len(must(s.RPC.Resolve(g.ctx, request)).GetResolutions()[0].GetResources()) < c.customKinds {
		time.Sleep(100 * time.Millisecond)
	}
	// The API server goes on to rebuild its OpenAPI documents.
	if !*smoke {
		time.Sleep(3 * time.Second)
	}
	return c
}

func (r *run) startCluster() {
	log.SetLogger(logr.Discard())
	environment := &envtest.Environment{UseExistingCluster: new(false), ControlPlaneStartTimeout: time.Minute}
	environment.CRDInstallOptions.MaxTime = time.Minute
	for _, name := range kyvernoCRDs {
		for _, pattern := range []string{name, "*/" + name} {
			found := must(filepath.Glob(filepath.Join(os.Getenv("KYVERNO_CRDS"), pattern)))
			environment.CRDDirectoryPaths = append(environment.CRDDirectoryPaths, found...)
		}
	}
	environment.ControlPlane.GetAPIServer().Configure().
		Set("advertise-address", "127.0.0.1").
		Set("endpoint-reconciler-type", "none")
	r.cluster = &cluster{environment: environment, kubeconfig: filepath.Join(r.folder, "kubeconfig")}
	r.cluster.Client = must(client.New(must(environment.Start()), client.Options{}))
	check(os.WriteFile(r.cluster.kubeconfig, environment.KubeConfig, 0o600))
}

func (c *cluster) stop() {
	if c != nil {
		_ = c.environment.Stop()
	}
}

func (c *cluster) flags() []string {
	return []string{"--kubeconfig", c.kubeconfig}
}

func (c *cluster) create(g *group, manifest *unstructured.Unstructured) {
	check(c.Create(g.ctx, manifest))
}

func reconcile(g *group) {
	c := g.clusterWith(20)
	stored := append(convert(g.policies(100, asJSON), decoded), g.edited(editedKinds[0]))
	for _, policy := range stored {
		c.create(g, policy)
	}
	request := &pb.ReconcileRequest{Writes: pb.ReconcileRequest_WRITES_NONE}
	race(g.calls(fmt.Sprintf("Reconcile %d, to its first response", len(stored)-1), func(s *sidecar) {
		ctx, cancel := context.WithCancel(g.ctx)
		defer cancel()
		first := must(must(s.RPC.Reconcile(ctx, request)).Recv())
		expect(len(first.GetPolicies()) == len(stored), "Reconcile did not list every policy")
	}, c.flags()...))

	s := g.launch(c.flags()...)
	next := follow(g, func(ctx context.Context, handle func(policyc.ReconcileUpdate) error) error {
		return s.Reconcile(ctx, request, handle)
	})
	digest, turn := next().GetDigest(), 0
	race(s.serves(timed("Reconcile, from writing a policy to the response", func() func() {
		turn++
		policy := g.edited(editedKinds[turn%2])
		patch := client.RawPatch("application/merge-patch+json", []byte(asJSON(policy)))
		return func() {
			check(c.Patch(g.ctx, policy, patch))
			for before := digest; digest == before; {
				digest = next().GetDigest()
			}
		}
	})))
	for _, policy := range stored {
		check(c.Delete(g.ctx, policy))
	}
}

func resolveAmong(crds int) func(*group) {
	return func(g *group) {
		c := g.clusterWith(crds)
		served := must(restmapper.GetAPIGroupResources(discovery.NewDiscoveryClientForConfigOrDie(c.environment.Config)))
		mapper, s := restmapper.NewDiscoveryRESTMapper(served), g.launch(c.flags()...)
		for _, count := range []int{1, 100} {
			kinds := many(count, func(int) kind { return customKind(g.IntN(c.customKinds)) })
			request := &pb.ResolveRequest{Kinds: convert(kinds, func(k kind) string { return k.group + "/v1/" + k.name })}
			found := convert(g.resolve(s, request), func(resolution *pb.Resolution) string {
				resource := resolution.GetResources()[0]
				return resource.GetGroup() + "/" + resource.GetVersion() + "/" + resource.GetResource()
			})
			mapped := func(k kind) schema.GroupVersionResource {
				return must(mapper.RESTMapping(schema.GroupKind{Group: k.group, Kind: k.name}, "v1")).Resource
			}
			sameItems("resources", found, convert(kinds, func(k kind) string {
				return mapped(k).GroupVersion().String() + "/" + mapped(k).Resource
			}))
			work := job{Work: "resolve", Inputs: request.Kinds, Kubeconfig: c.kubeconfig}
			kyverno := original(g, fmt.Sprint("Kyverno finds ", count), work, func(theirs []string) { sameItems("resources", found, theirs) })
			restMapper := timed(fmt.Sprint("RESTMapper maps ", count), again(func() { convert(kinds, mapped) }))
			ours := g.resolving(fmt.Sprint("Resolve ", count), request, c.flags()...)
			race(kyverno, restMapper, ours)
			if crds == 1000 {
				if count == 100 {
					g.faster("Resolve of 100 kinds among 1,000 CRDs, against Kyverno in process", 10, ours, kyverno)
				}
				g.faster(fmt.Sprintf("Resolve of %d among 1,000 CRDs, against client-go's RESTMapper", count), 0, ours, restMapper)
			}
		}
	}
}
