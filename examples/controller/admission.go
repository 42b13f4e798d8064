package main

import (
	"context"
	"net/http"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"policyc.example/policyc"
)

// defaultPolicies serves the webhook of deploy/policy-defaults.yaml.
func defaultPolicies(sidecar *policyc.Client) http.Handler {
	return &admission.Webhook{
		Handler: admission.HandlerFunc(func(ctx context.Context, request admission.Request) admission.Response {
			response, err := sidecar.Default(ctx, &request.AdmissionRequest)
			if err != nil {
				return admission.Errored(http.StatusInternalServerError, err)
			}
			return admission.Response{AdmissionResponse: *response}
		}),
	}
}

type pathKey struct{}

// admitResources serves every path of the configurations that policyc writes.
func admitResources(sidecar *policyc.Client, routes *routes) http.Handler {
	return &admission.Webhook{
		WithContextFunc: func(ctx context.Context, request *http.Request) context.Context {
			return context.WithValue(ctx, pathKey{}, request.URL.Path)
		},
		Handler: admission.HandlerFunc(func(ctx context.Context, request admission.Request) admission.Response {
			path, _ := ctx.Value(pathKey{}).(string)
			// A real controller evaluates these policies here.
			log.Log.Info("admitting", "kind", request.Kind.Kind, "name", request.Name, "for", routes.policiesAt(path))

			// Generate rules are served at the validating paths, where the object is final.
			if strings.HasPrefix(path, "/validate/") || strings.Contains(path, "gpol") {
				if _, err := sidecar.Enqueue(ctx, &request.AdmissionRequest); err != nil {
					return admission.Errored(http.StatusInternalServerError, err)
				}
			}
			return admission.Allowed("")
		}),
	}
}
