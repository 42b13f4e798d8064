//! JSON requests to an API server. All but [`Api::send`] and [`Api::request`] panic when refused.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use kube::config::{KubeConfigOptions, Kubeconfig};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{eventually, until};

/// A resource's plural name and whether it is namespaced, by API version and kind.
type Resources = HashMap<(String, String), (String, bool)>;

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    resources: Arc<Mutex<Resources>>,
}

impl Api {
    pub async fn connect(kubeconfig: &Path) -> Self {
        let file = Kubeconfig::read_from(kubeconfig).unwrap();
        let mut config =
            kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
        config.default_retry = false;
        config.proxy_url = None;
        Self { client: config.try_into().unwrap(), resources: Arc::default() }
    }

    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// Whether the server is up and has this path.
    pub async fn answers(&self, path: &str) -> bool {
        let request = http::Request::get(path).body(kube::client::Body::empty()).unwrap();
        self.client.send(request).await.is_ok_and(|response| response.status().is_success())
    }

    /// The status and the body, which is a JSON string if it was not JSON.
    pub async fn send(&self, method: &str, path: &str, content_type: &str, body: String) -> (u16, Value) {
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        let response = self.client.send(request.body(body.into_bytes().into()).unwrap()).await.unwrap();
        let status = response.status().as_u16();
        let body = response.into_body().collect_bytes().await.unwrap();
        (status, serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into()))
    }

    /// A null `body` is none, and that of a PATCH is a merge patch.
    pub async fn request(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let content_type =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.send(method, path, content_type, body).await
    }

    pub async fn expect(&self, method: &str, path: &str, body: &Value) -> Value {
        let (status, answer) = self.request(method, path, body).await;
        assert!(status < 300, "{method} {path}: {status} {answer}");
        answer
    }

    /// None if it does not exist.
    pub async fn get(&self, path: &str) -> Option<Value> {
        match self.request("GET", path, &Value::Null).await {
            (200, found) => Some(found),
            (404, _) => None,
            (status, answer) => panic!("GET {path}: {status} {answer}"),
        }
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.expect("GET", path, &Value::Null).await["items"].take()).unwrap()
    }

    pub async fn create(&self, object: &Value) -> Value {
        self.expect("POST", &self.collection_of(object).await, object).await
    }

    /// Creates or replaces the object, and returns it as stored.
    pub async fn put(&self, object: &Value) -> Value {
        let path = self.path_of(object).await;
        loop {
            let Some(live) = self.get(&path).await else { return self.create(object).await };
            let mut object = object.clone();
            object["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
            let (status, answer) = self.request("PUT", &path, &object).await;
            // Someone else wrote in between.
            if status == 409 && self.get(&path).await.as_ref() != Some(&live) {
                continue;
            }
            assert!(status < 300, "PUT {path}: {status} {answer}");
            return answer;
        }
    }

    /// As [`Self::put`], for every object in YAML or JSON text.
    pub async fn put_all(&self, manifests: &str) -> Vec<Value> {
        let mut stored = Vec::new();
        for object in policyc::manifest::values(manifests).unwrap() {
            stored.push(self.put(&object).await);
        }
        stored
    }

    pub async fn patch(&self, path: &str, merge_patch: &Value) -> Value {
        self.expect("PATCH", path, merge_patch).await
    }

    pub async fn delete(&self, path: &str) {
        self.expect("DELETE", path, &Value::Null).await;
    }

    pub async fn create_namespace(&self, name: &str) -> Value {
        self.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await
    }

    /// The URL path of an object.
    pub async fn path_of(&self, object: &Value) -> String {
        format!("{}/{}", self.collection_of(object).await, object["metadata"]["name"].as_str().unwrap())
    }

    /// The URL path of the objects of this one's kind and namespace. Waits for the kind to be served.
    pub async fn collection_of(&self, object: &Value) -> String {
        let [api_version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap());
        let base = format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" });
        let key = (api_version.to_owned(), kind.to_owned());
        let known = self.resources.lock().get(&key).cloned();
        let (plural, namespaced) = match known {
            Some(known) => known,
            None => eventually(&format!("{kind} in {base}"), async || self.discover(&base, kind).await).await,
        };
        self.resources.lock().insert(key, (plural.clone(), namespaced));
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        if namespaced {
            format!("{base}/namespaces/{namespace}/{plural}")
        } else {
            format!("{base}/{plural}")
        }
    }

    async fn discover(&self, base: &str, kind: &str) -> Option<(String, bool)> {
        let listed = self.get(base).await?;
        listed["resources"].as_array()?.iter().find_map(|resource| {
            let plural = resource["name"].as_str().filter(|name| !name.contains('/'))?;
            (resource["kind"] == kind).then(|| (plural.to_owned(), resource["namespaced"] == true))
        })
    }

    /// Creates a CRD from YAML or JSON text, and waits until its objects can be listed.
    pub async fn install_crd(&self, crd: &str) {
        const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
        let (status, stored) = self.send("POST", CRDS, "application/yaml", crd.into()).await;
        assert_eq!(status, 201, "{stored}");
        let spec = &stored["spec"];
        let served = spec["versions"].as_array().unwrap().iter().find(|version| version["served"] == true);
        let Some(version) = served else { return };
        let [group, version, plural] =
            [&spec["group"], &version["name"], &spec["names"]["plural"]].map(|part| part.as_str().unwrap());
        let path = format!("/apis/{group}/{version}/{plural}");
        until(&path, async || self.answers(&path).await).await;
    }

    /// A token of a ServiceAccount, which is created if need be.
    pub async fn service_account_token(&self, namespace: &str, name: &str) -> String {
        let metadata = json!({"namespace": namespace, "name": name});
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata});
        let path = self.path_of(&account).await;
        if self.get(&path).await.is_none() {
            self.create(&account).await;
        }
        let issued = self.expect("POST", &format!("{path}/token"), &json!({"spec": {}})).await;
        issued["status"]["token"].as_str().unwrap().into()
    }
}
