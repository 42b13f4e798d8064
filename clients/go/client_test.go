package policyc_test

// The client against the real binary, which the variable POLICYC names.

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"policyc.example/policyc"
	pb "policyc.example/policyc/policycv1"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func expect[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

// socket is not in t.TempDir, which can be too deep for a socket's path.
func socket(t *testing.T) string {
	folder := must(os.MkdirTemp("", "policyc-"))
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	return "unix://" + folder + "/policyc.sock"
}

func serve(t *testing.T, address string, flags ...string) (kill func()) {
	command := exec.Command(os.Getenv("POLICYC"), append([]string{"serve", "--listen", address}, flags...)...)
	command.Env = []string{}
	if err := command.Start(); err != nil {
		t.Fatalf("POLICYC must name the binary, as it does in scripts/test-go-client: %v", err)
	}
	kill = func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	}
	t.Cleanup(kill)
	return kill
}

func connect(t *testing.T, address string) (context.Context, *policyc.Client) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	client := must(policyc.Connect(ctx, address))
	t.Cleanup(func() { _ = client.Close() })
	return ctx, client
}

func start(t *testing.T, flags ...string) (context.Context, *policyc.Client) {
	address := socket(t)
	serve(t, address, flags...)
	return connect(t, address)
}

func policyWith(name, kind, action string) *unstructured.Unstructured {
	return must(policyc.Decode(fmt.Sprintf(`{
		"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": %q},
		"spec": {"rules": [{"name": "rule", "match": {"any": [{"resources": {"kinds": [%q]}}]}, %s}]}
	}`, name, kind, action)))
}

func policy(name, kind string) *unstructured.Unstructured {
	return policyWith(name, kind, `"validate": {"deny": {}}`)
}

func routed(configurations *policyc.Configurations) string {
	var resources []string
	for _, webhook := range configurations.Validating.Webhooks {
		for _, rule := range webhook.Rules {
			resources = append(resources, rule.Resources...)
		}
	}
	slices.Sort(resources)
	return strings.Join(slices.Compact(resources), " ")
}

func TestConnectGivesUpWithItsContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err := policyc.Connect(ctx, socket(t))
	expect(t, status.Code(err), codes.DeadlineExceeded)
	expect(t, strings.Contains(err.Error(), "no such file"), true)
}

func TestCompileTakesBackWhatAClientRead(t *testing.T) {
	ctx, client := start(t)
	request := &pb.CompileRequest{Manifests: must(policyc.Encode(policy("a", "Secret"), policy("b", "ConfigMap")))}
	compiled := must(client.Compile(ctx, request))
	expect(t, routed(&compiled.Configurations), "configmaps secrets")
	expect(t, compiled.Policies[1].GetPolicy().GetName(), "b")

	compiled.Validating.TypeMeta, compiled.Mutating.TypeMeta = metav1.TypeMeta{}, metav1.TypeMeta{}
	request.Live = must(policyc.Encode[runtime.Object](compiled.Validating, compiled.Mutating))
	expect(t, must(client.Compile(ctx, request)).UpToDate, true)
	expect(t, compiled.Validating.Kind, "")
}

func TestKindsAndResourcesMapBothWays(t *testing.T) {
	ctx, client := start(t)
	for resource, kind := range map[string]schema.GroupVersionKind{
		"/v1, Resource=events":                              {Version: "v1", Kind: "Event"},
		"events.k8s.io/v1, Resource=events":                 {Group: "events.k8s.io", Version: "v1", Kind: "Event"},
		"autoscaling/v1, Resource=horizontalpodautoscalers": {Group: "autoscaling", Version: "v1", Kind: "HorizontalPodAutoscaler"},
	} {
		found := must(client.ResourceFor(ctx, kind))
		expect(t, found.String(), resource)
		expect(t, must(client.KindFor(ctx, found)), kind)
	}
	preferred := must(client.ResourceFor(ctx, schema.GroupVersionKind{Group: "autoscaling", Kind: "HorizontalPodAutoscaler"}))
	expect(t, preferred.Version, "v2")
	expect(t, must(client.ResourceFor(ctx, schema.GroupVersionKind{Kind: "Event"})).String(), "/v1, Resource=events")

	for _, absent := range []schema.GroupVersionKind{{Version: "v1", Kind: "Deployment"}, {Kind: "Pdo"}} {
		_, err := client.ResourceFor(ctx, absent)
		expect(t, errors.Is(err, policyc.ErrNoMatch), true)
	}
}

func TestAResponseMayPassTheDefaultLimitOfGRPC(t *testing.T) {
	ctx, client := start(t)
	data := `"` + strings.Repeat("x", 5<<20) + `"`
	request := &pb.EvaluateRequest{Expression: &pb.EvaluateRequest_Jmespath{Jmespath: "@"}, Data: data}
	expect(t, len(must(client.RPC.Evaluate(ctx, request)).GetValue()), len(data))
}

func TestDefaultAnswersAnAdmission(t *testing.T) {
	ctx, client := start(t)
	response := must(client.Default(ctx, &admissionv1.AdmissionRequest{
		UID:       "42",
		Operation: admissionv1.Create,
		Kind:      metav1.GroupVersionKind{Group: "kyverno.io", Version: "v1", Kind: "ClusterPolicy"},
		Resource:  metav1.GroupVersionResource{Group: "kyverno.io", Version: "v1", Resource: "clusterpolicies"},
		Object:    runtime.RawExtension{Object: policy("a", "Pod")},
	}))
	expect(t, response.UID, "42")
	expect(t, response.Allowed, true)
	expect(t, strings.Contains(string(response.Patch), "/spec/background"), true)
}

func TestGenerateFollowsPages(t *testing.T) {
	ctx, client := start(t)
	existing := must(policyc.Encode(policyWith("a", "Namespace", `"generate": {"generateExisting": true,
		"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "namespace": "{{request.object.metadata.name}}",
		"data": {"data": {"filler": "`+strings.Repeat("x", 1<<16)+`"}}}`)))
	snapshot := &pb.Snapshot{}
	for i := range 100 {
		namespace := fmt.Sprintf(`{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team-%d"}}`, i)
		snapshot.Objects = append(snapshot.Objects, namespace)
	}
	cause := &pb.GenerateRequest_Event{Event: &pb.Event{Object: existing[0]}}
	pages, namespaces := 0, map[string]bool{}
	for page, err := range client.Generate(ctx, &pb.GenerateRequest{Policies: existing, Cause: cause, Snapshot: snapshot}) {
		pages++
		for _, action := range must(page, err).GetActions() {
			namespaces[must(policyc.Decode(action.GetObject())).GetNamespace()] = true
		}
	}
	expect(t, pages > 1, true)
	expect(t, len(namespaces), 100)
}

// follow runs Sync, and returns a function that waits for new configurations of the set as it is then.
func follow(ctx context.Context, t *testing.T, client *policyc.Client, set *policyc.PolicySet) func() policyc.SyncUpdate {
	updates, ended := make(chan policyc.SyncUpdate, 100), make(chan error, 1)
	go func() {
		ended <- client.Sync(ctx, set, &pb.CompileOptions{Name: "mine"}, func(update policyc.SyncUpdate) error {
			updates <- update
			return nil
		})
	}()
	return func() policyc.SyncUpdate {
		for {
			select {
			case update := <-updates:
				if update.Configurations != nil && update.Revision == set.Revision() {
					return update
				}
			case err := <-ended:
				t.Fatal(err)
			}
		}
	}
}

func TestSyncSendsTheSetAgainAfterARestart(t *testing.T) {
	address := socket(t)
	kill := serve(t, address)
	ctx, client := connect(t, address)
	var set policyc.PolicySet
	// Too large for one message.
	large := fmt.Sprintf(`"validate": {"deny": {}, "message": %q}`, strings.Repeat("x", 1<<17))
	for i := range 12 {
		expect(t, set.Upsert(policyWith(fmt.Sprint("large-", i), "Secret", large)), nil)
	}
	expect(t, set.Upsert(policy("b", "ConfigMap")), nil)
	set.MarkSynced()
	next := follow(ctx, t, client, &set)
	first := next()
	expect(t, len(first.Policies), 13)
	expect(t, routed(first.Configurations), "configmaps secrets")

	set.Delete(policy("b", "ConfigMap"))
	expect(t, routed(next().Configurations), "secrets")

	kill()
	expect(t, set.Upsert(policy("c", "ResourceQuota")), nil)
	serve(t, address)
	resent := next().Configurations
	expect(t, routed(resent), "resourcequotas secrets")
	expect(t, strings.HasPrefix(resent.Validating.Name, "mine"), true)
}

func TestSyncWaitsForRoomOnAFullServer(t *testing.T) {
	ctx, client := start(t, "--max-streams", "1")
	var first, second policyc.PolicySet
	first.MarkSynced()
	holding, release := context.WithCancel(ctx)
	follow(holding, t, client, &first)()

	expect(t, second.Upsert(policy("a", "Secret")), nil)
	second.MarkSynced()
	time.AfterFunc(300*time.Millisecond, release)
	expect(t, routed(follow(ctx, t, client, &second)().Configurations), "secrets")
}

func TestARefusedStreamIsNotOpenedAgain(t *testing.T) {
	ctx, client := start(t)
	request := &pb.ReconcileRequest{Writes: pb.ReconcileRequest_WRITES_NONE}
	err := client.Reconcile(ctx, request, func(policyc.ReconcileUpdate) error { return nil })
	expect(t, status.Code(err), codes.FailedPrecondition)
}

func TestEncodeKeepsTheOrderOfALongListAndReportsAnyFault(t *testing.T) {
	policies := make([]*unstructured.Unstructured, 200)
	for i := range policies {
		policies[i] = policy(fmt.Sprint("p", i), "Pod")
	}
	texts := must(policyc.Encode(policies...))
	for i := range policies {
		expect(t, must(policyc.Decode(texts[i])).GetName(), policies[i].GetName())
	}
	policies[150].SetKind("")
	if _, err := policyc.Encode(policies...); err == nil {
		t.Fatal("an object without a kind was encoded")
	}
}
