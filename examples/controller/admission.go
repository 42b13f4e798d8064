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

			// A classic policy's generate rules share the validating paths, where the object is final.
			switch family, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/"); family {
			case "validate", "gpol", "ngpol":
				if _, err := sidecar.Enqueue(ctx, &request.AdmissionRequest); err != nil {
					return admission.Errored(http.StatusInternalServerError, err)
				}
			}
			return admission.Allowed("")
		}),
	}
}
