// A small policy controller that leaves the hard parts to its policyc sidecar.
//
// The leader holds Reconcile, so policyc keeps the webhook configurations, the policies' statuses and
// the generated objects in step. Every replica serves the webhooks. It enforces nothing: a real
// controller would evaluate its validate and mutate rules where this one allows every request.
package main

import (
	"context"
	"flag"
	"os"
	"path/filepath"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"policyc.example/policyc"
	pb "policyc.example/policyc/policycv1"
)

// The name of the Lease and the Service, and the stem of the webhook configurations' names.
const name = "policyc"

type settings struct {
	sidecar   string
	namespace string
	probes    string
	webhooks  webhook.Options
	compile   *pb.CompileOptions
}

func main() {
	var s settings
	flag.StringVar(&s.sidecar, "sidecar", policyc.SidecarAddress, "where policyc listens")
	flag.StringVar(&s.namespace, "namespace", name, "the namespace of the Lease and of the Service "+name+"-svc")
	flag.StringVar(&s.probes, "probes", ":8081", "where to serve /readyz")
	flag.StringVar(&s.webhooks.CertDir, "cert-dir", "/certs", "a folder with tls.crt, tls.key and ca.crt")
	flag.Parse()
	log.SetLogger(zap.New())

	authority, err := os.ReadFile(filepath.Join(s.webhooks.CertDir, "ca.crt"))
	if err == nil {
		service := &pb.CompileOptions_Service{Service: &pb.Service{Namespace: s.namespace, Name: name + "-svc"}}
		s.compile = &pb.CompileOptions{Name: name, Endpoint: service, CaBundle: string(authority)}
		err = run(signals.SetupSignalHandler(), config.GetConfigOrDie(), s, &routes{})
	}
	if err != nil {
		log.Log.Error(err, "stopped")
		os.Exit(1)
	}
}

func run(ctx context.Context, cluster *rest.Config, s settings, routes *routes) error {
	sidecar, err := policyc.Connect(ctx, s.sidecar)
	if err != nil {
		return err
	}
	defer sidecar.Close()

	mgr, err := manager.New(cluster, manager.Options{
		LeaderElection:                true,
		LeaderElectionID:              name,
		LeaderElectionNamespace:       s.namespace,
		LeaderElectionReleaseOnCancel: true,
		WebhookServer:                 webhook.NewServer(s.webhooks),
		HealthProbeBindAddress:        s.probes,
		Metrics:                       metrics.Options{BindAddress: "0"},
	})
	if err != nil {
		return err
	}
	mgr.GetWebhookServer().Register("/default", defaultPolicies(sidecar))
	mgr.GetWebhookServer().Register("/", admitResources(sidecar, routes))
	if err := mgr.AddReadyzCheck("policies", routes.ready); err != nil {
		return err
	}
	if err := mgr.Add(&reconciler{sidecar, s.compile, routes, mgr.Elected()}); err != nil {
		return err
	}
	return mgr.Start(ctx)
}
