package main

// The controller, its sidecar and a throwaway API server. scripts/demo runs this.

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	pb "policyc.example/policyc/policycv1"
)

func TestDemo(t *testing.T) {
	ctx := t.Context()
	cluster := startCluster(t)
	api, err := client.New(cluster.Config, client.Options{})
	check(t, err)
	check(t, api.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))

	t.Log("Another replica leads; this one starts and only watches")
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: name},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("another"), LeaseDurationSeconds: new(int32(3600))},
	}
	check(t, api.Create(ctx, lease))
	routes := startController(t, cluster)

	t.Log("Apply policy.yaml")
	policy := &unstructured.Unstructured{}
	text, err := os.ReadFile("policy.yaml")
	check(t, err)
	check(t, yaml.Unmarshal(text, &policy.Object))
	await(t, "the controller defaults and admits it", func() bool { return api.Create(ctx, policy) == nil })
	await(t, "this replica learns its path", func() bool {
		return slices.Contains(routes.policiesAt("/validate/fail"), policy.GetName())
	})
	var configurations admissionregistrationv1.ValidatingWebhookConfigurationList
	check(t, api.List(ctx, &configurations))
	if len(configurations.Items) > 0 {
		t.Fatal("a replica that does not lead wrote a configuration")
	}

	t.Log("The leader goes away")
	check(t, api.Delete(ctx, lease))
	await(t, "the webhook appears", func() bool {
		check(t, api.List(ctx, &configurations))
		return len(configurations.Items) == 1 && len(configurations.Items[0].Webhooks) > 0
	})
	for _, hook := range configurations.Items[0].Webhooks {
		for _, rule := range hook.Rules {
			t.Logf("     %s gets %v of %v", hook.Name, rule.Operations, rule.Resources)
		}
	}
	await(t, "the policy is Ready", func() bool {
		check(t, api.Get(ctx, client.ObjectKeyFromObject(policy), policy))
		conditions, _, _ := unstructured.NestedSlice(policy.Object, "status", "conditions")
		return len(conditions) > 0 && conditions[0].(map[string]any)["status"] == "True"
	})

	t.Log("Create the Namespace team-a")
	check(t, api.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "team-a"}}))
	key := client.ObjectKey{Namespace: "team-a", Name: "deny-ingress"}
	var first, second networkingv1.NetworkPolicy
	await(t, "its NetworkPolicy appears", func() bool { return api.Get(ctx, key, &first) == nil })

	t.Log("Delete that NetworkPolicy")
	check(t, api.Delete(ctx, &first))
	await(t, "it returns", func() bool { return api.Get(ctx, key, &second) == nil && second.UID != first.UID })
}

func startCluster(t *testing.T) *envtest.Environment {
	// The controller's log is shown only when there is a failure to look into.
	logs, err := os.Create(filepath.Join(t.TempDir(), "controller.log"))
	check(t, err)
	log.SetLogger(zap.New(zap.WriteTo(logs)))
	klog.SetLogger(log.Log)
	t.Cleanup(func() {
		if text, _ := os.ReadFile(logs.Name()); t.Failed() {
			t.Logf("%s", text)
		}
	})

	folder := os.Getenv("KYVERNO_CRDS")
	if folder == "" || os.Getenv("POLICYC") == "" {
		t.Fatal("run this through scripts/demo, which provides an API server, Kyverno's CRDs and policyc")
	}
	flat, _ := filepath.Glob(filepath.Join(folder, "*.yaml"))
	nested, _ := filepath.Glob(filepath.Join(folder, "*", "*.yaml"))
	cluster := &envtest.Environment{
		UseExistingCluster:       new(false),
		ControlPlaneStartTimeout: time.Minute,
		CRDInstallOptions:        envtest.CRDInstallOptions{Paths: append(flat, nested...), MaxTime: time.Minute},
		WebhookInstallOptions: envtest.WebhookInstallOptions{
			Paths:            []string{"deploy/policy-defaults.yaml"},
			LocalServingHost: "127.0.0.1",
		},
	}
	cluster.ControlPlane.GetAPIServer().Configure().
		Set("advertise-address", "127.0.0.1").
		Set("endpoint-reconciler-type", "none")
	t.Cleanup(func() { _ = cluster.Stop() })
	_, err = cluster.Start()
	check(t, err)
	return cluster
}

// startController starts what would be one Pod.
func startController(t *testing.T, cluster *envtest.Environment) *routes {
	folder := t.TempDir()
	address, kubeconfig := "unix://"+filepath.Join(folder, "policyc.sock"), filepath.Join(folder, "kubeconfig")
	check(t, os.WriteFile(kubeconfig, cluster.KubeConfig, 0o600))
	sidecar := exec.CommandContext(t.Context(), os.Getenv("POLICYC"), "serve", "--listen", address,
		"--kubeconfig", kubeconfig, "--namespace", name, "--allow-writes", "--log-level", "warn")
	sidecar.Env, sidecar.Stderr = []string{}, os.Stderr
	check(t, sidecar.Start())
	t.Cleanup(func() { _ = sidecar.Wait() })

	local := cluster.WebhookInstallOptions
	url := &pb.CompileOptions_Url{Url: fmt.Sprintf("https://%s:%d", local.LocalServingHost, local.LocalServingPort)}
	s := settings{
		sidecar:   address,
		namespace: name,
		probes:    "0",
		webhooks:  webhook.Options{Host: local.LocalServingHost, Port: local.LocalServingPort, CertDir: local.LocalServingCertDir},
		compile:   &pb.CompileOptions{Name: name, Endpoint: url, CaBundle: string(local.LocalServingCAData)},
	}
	routes, stopped := &routes{}, make(chan error)
	go func() { stopped <- run(t.Context(), cluster.Config, s, routes) }()
	t.Cleanup(func() { check(t, <-stopped) })
	return routes
}

func await(t *testing.T, what string, happened func() bool) {
	t.Helper()
	began := time.Now()
	poll := func(context.Context) (bool, error) { return happened(), nil }
	if wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, time.Minute, true, poll) != nil {
		t.Fatalf("timed out waiting until %s", what)
	}
	t.Logf("  -> %s (%s)", what, time.Since(began).Round(time.Millisecond))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
