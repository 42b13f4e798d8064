package policyc

import (
	"cmp"
	"encoding/json"
	"fmt"
	"sync"

	fastjson "github.com/goccy/go-json"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	pb "policyc.example/policyc/policycv1"
)

const encodeBatchSize = 64

// Encode turns objects into the text that requests take.
//
// Clients strip the kind from typed objects. It is put back for webhook configurations; any other
// object must state its own.
func Encode[T runtime.Object](objects ...T) ([]string, error) {
	texts, failures := make([]string, len(objects)), make([]error, len(objects))
	encodeBatch := func(start int) {
		for i := start; i < min(start+encodeBatchSize, len(objects)); i++ {
			texts[i], failures[i] = encode(objects[i])
		}
	}
	// Encoding a policy costs about as much as compiling it, so a long list is shared among the cores.
	var batches sync.WaitGroup
	for start := encodeBatchSize; start < len(objects); start += encodeBatchSize {
		batches.Go(func() { encodeBatch(start) })
	}
	encodeBatch(0)
	batches.Wait()
	if err := cmp.Or(failures...); err != nil {
		return nil, err
	}
	return texts, nil
}

func encode(object runtime.Object) (string, error) {
	if object.GetObjectKind().GroupVersionKind().Kind == "" {
		var kind string
		switch object.(type) {
		case *admissionregistrationv1.ValidatingWebhookConfiguration:
			kind = "ValidatingWebhookConfiguration"
		case *admissionregistrationv1.MutatingWebhookConfiguration:
			kind = "MutatingWebhookConfiguration"
		default:
			return "", fmt.Errorf("this %T has no kind: set its TypeMeta", object)
		}
		// The object may belong to an informer's cache.
		object = object.DeepCopyObject()
		object.GetObjectKind().SetGroupVersionKind(admissionregistrationv1.SchemeGroupVersion.WithKind(kind))
	}
	if untyped, ok := object.(runtime.Unstructured); ok {
		text, err := fastjson.Marshal(untyped.UnstructuredContent())
		return string(text), err
	}
	// A caller's own types are tested against encoding/json, and so are left to it.
	text, err := json.Marshal(object)
	return string(text), err
}

// Decode reads an object from a response's text, such as the Object of a generate Action.
func Decode(text string) (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	if err := object.UnmarshalJSON([]byte(text)); err != nil {
		return nil, err
	}
	return object, nil
}

// Configurations are webhook configurations that are ready to apply.
type Configurations struct {
	Validating *admissionregistrationv1.ValidatingWebhookConfiguration
	Mutating   *admissionregistrationv1.MutatingWebhookConfiguration
	// Digest changes exactly when either of them does.
	Digest string
}

// With encoding/json, this would take longer than the server does to answer an edit.
func decodeConfigurations(texts *pb.Configurations) (Configurations, error) {
	decoded := Configurations{Digest: texts.GetDigest()}
	if err := fastjson.Unmarshal([]byte(texts.GetValidating()), &decoded.Validating); err != nil {
		return decoded, err
	}
	err := fastjson.Unmarshal([]byte(texts.GetMutating()), &decoded.Mutating)
	return decoded, err
}

// PolicyKey names a policy, in whichever version it is read.
type PolicyKey struct {
	schema.GroupKind
	Namespace, Name string
}

// KeyOf is the key of the policy that a response names.
func KeyOf(policy *pb.ObjectRef) PolicyKey {
	kind := schema.FromAPIVersionAndKind(policy.GetApiVersion(), policy.GetKind())
	return PolicyKey{GroupKind: kind.GroupKind(), Namespace: policy.GetNamespace(), Name: policy.GetName()}
}
