use std::process::Command;

use serde_json::{Value, json};

use super::api_server::ApiServer;
use super::{Checkout, items, of_kind, read, text};
use crate::support::*;

const DRY_RUN: &str = "kubectl create --dry-run=server --validate=strict --warnings-as-errors -f -";
const BUILD_CHART: &str = "helm dependency build deploy/helm/example";
const CHART: &str = "helm template billing deploy/helm/example";

/// A value for each option of the library chart.
const EVERY_OPTION: &str = r#"
nativeSidecar: false
postern:
  imagePullPolicy: Always
  config: "  # {{ not a template }}\r\n[kafka]\r\n'client.rack' = 'a: b'"
  secrets: [kafka-user, kafka.cluster-ca]
  env: [{ name: POSTERN_PRODUCER__COMPRESSION, value: zstd }]
  envFrom: [{ secretRef: { name: more } }]
  volumeMounts: [{ name: postern-config, mountPath: /again }]
  ops: { host: "[::]", port: 9000 }
  resources: { limits: { memory: 1Gi } }
"#;

/// Each way to get a pod with the sidecar. The first three are at their defaults.
async fn workloads(checkout: &Checkout) -> Vec<Vec<Value>> {
    checkout.shell(BUILD_CHART, "").await.ok();
    checkout.shell("cat > options.yaml", EVERY_OPTION).await.ok();
    let options = format!("{CHART} --values options.yaml");
    let mut workloads = Vec::new();
    for line in [CHART, "kubectl kustomize deploy/kustomize/example", "cat deploy/manifest.yaml", &options] {
        workloads.push(checkout.objects(line).await);
    }
    workloads
}

fn pod(objects: &[Value]) -> &Value {
    &of_kind(objects, "Deployment")["spec"]["template"]
}

/// The container, and the kind of sidecar that its place in the pod makes it.
fn sidecar(objects: &[Value]) -> (&Value, &'static str) {
    let find = |(list, kind)| Some((items(&pod(objects)["spec"][list]).find(|it| it["name"] == "postern")?, kind));
    [("initContainers", "native"), ("containers", "plain")].into_iter().find_map(find).unwrap()
}

#[tokio::test]
async fn every_manifest_passes_a_dry_run_under_the_restricted_profile() {
    let checkout = Checkout::new().await;
    let _server = ApiServer::start(&checkout).await;
    let dry_run = async |objects: &[Value]| {
        checkout.shell(DRY_RUN, &objects.iter().map(Value::to_string).collect::<String>()).await
    };

    let workloads = workloads(&checkout).await;
    // The profile is enforced on pods alone, so each template is also tried as a pod.
    let as_pod = |objects: &Vec<Value>| {
        let mut pod = pod(objects).clone();
        (pod["apiVersion"], pod["kind"], pod["metadata"]["name"]) = ("v1".into(), "Pod".into(), "billing".into());
        pod
    };
    let pods: Vec<Value> = workloads.iter().map(as_pod).collect();
    let narrowed = "helm template postern deploy/monitoring --set 'labels.release=x,namespaces={a,b}'";
    let all = [workloads.concat(), pods.clone(), checkout.objects(narrowed).await].concat();
    assert_eq!(dry_run(&all).await.ok().lines().count(), all.len());

    for (field, value, refusal) in [
        ("allowPrivilegeEscalation", true, r#"violates PodSecurity "restricted:latest""#),
        ("readOnlyRootFileSystem", true, "unknown field"),
    ] {
        let mut bad = pods[0].clone();
        bad["spec"]["initContainers"][0]["securityContext"][field] = value.into();
        let output = dry_run(&[bad]).await;
        assert!(!output.status.success() && output.stderr.contains(refusal), "{output:?}");
    }

    let tutorial = Page::read("docs/tutorial.md");
    let built: Vec<_> = tutorial.split("--tag ").skip(1).filter_map(|rest| rest.split_whitespace().next()).collect();
    let manifest = &workloads[2];
    assert_eq!(built, [&pod(manifest)["spec"]["containers"][0], sidecar(manifest).0].map(|it| text(&it["image"])));

    let manual = read("docs/kubernetes.md") + &tutorial;
    let commands: Vec<_> = manual.lines().filter(|it| it.starts_with("helm ") || it.starts_with("kubectl ")).collect();
    assert!(commands.len() >= 6, "{commands:?}");
    for line in commands {
        let line = line.replace("kubectl apply", "kubectl apply --dry-run=server --warnings-as-errors");
        checkout.shell(&line.replace("helm install", "helm install --dry-run=server"), "").await.ok();
    }
}

#[tokio::test]
async fn the_charts_pass_lint_and_name_a_wrong_value() {
    let checkout = Checkout::new().await;
    checkout.shell(BUILD_CHART, "").await.ok();
    checkout.shell("helm lint --strict deploy/helm/postern deploy/helm/example deploy/monitoring", "").await.ok();
    for (value, named) in [("postern.image=", "postern.image is required"), ("postern.broker=k:1", "broker")] {
        let output = checkout.shell(&format!("{CHART} --set {value}"), "").await;
        assert!(!output.status.success() && output.stderr.contains(named), "{output:?}");
    }
}

#[tokio::test]
async fn the_chart_the_component_and_the_manifest_have_the_same_sidecar() {
    let workloads = workloads(&Checkout::new().await).await;
    let container = |objects: &[Value]| {
        let mut container = sidecar(objects).0.clone();
        container["env"].as_array_mut().unwrap().retain(|variable| variable["name"] != "POSTERN_BROKERS");
        container
    };
    assert_eq!(container(&workloads[0]), container(&workloads[1]));
    assert_eq!(container(&workloads[0]), container(&workloads[2]));
    assert_eq!(container(&workloads[0])["restartPolicy"], "Always");
    let checksum = |index: usize| text(&pod(&workloads[index])["metadata"]["annotations"]["checksum/postern"]);
    assert_ne!(checksum(0), checksum(3), "another configuration must restart the pods");
}

#[tokio::test]
async fn a_native_sidecar_asks_istio_to_start_its_proxy_first() {
    let checkout = Checkout::new().await;
    let asks = |objects: &[Value]| pod(objects)["metadata"]["annotations"]["sidecar.istio.io/nativeSidecar"] == "true";
    assert!(workloads(&checkout).await[..3].iter().all(|objects| asks(objects)));
    for (flags, asked) in [
        ("--kube-version 1.29.1-eks-1", true),
        ("--kube-version 1.28.9 --set nativeSidecar=false", false),
        ("--set postern.istioNativeSidecar=false", false),
    ] {
        assert_eq!(asks(&checkout.objects(&format!("{CHART} {flags}")).await), asked, "{flags}");
    }
}

#[tokio::test]
async fn the_component_adds_the_same_sidecar_to_every_kind_of_workload_that_is_labelled() {
    let kinds = [
        ("apps/v1", "Deployment", "/spec/template"),
        ("apps/v1", "StatefulSet", "/spec/template"),
        ("apps/v1", "DaemonSet", "/spec/template"),
        ("apps/v1", "ReplicaSet", "/spec/template"),
        ("v1", "ReplicationController", "/spec/template"),
        ("batch/v1", "Job", "/spec/template"),
        ("batch/v1", "CronJob", "/spec/jobTemplate/spec/template"),
        ("v1", "Pod", ""),
    ];
    let own = json!({"spec": {
        "initContainers": [{"name": "migrate", "image": "app"}],
        "containers": [{"name": "app", "image": "app"}],
        "volumes": [{"name": "scratch", "emptyDir": {}}],
    }});
    let mut documents = String::new();
    for ((version, kind, place), name) in kinds.iter().flat_map(|kind| [(kind, "sidecar"), (kind, "none")]) {
        let mut object = place
            .split('/')
            .skip(1)
            .collect::<Vec<_>>()
            .into_iter()
            .rfold(own.clone(), |inner, key| json!({key: inner}));
        (object["apiVersion"], object["kind"]) = (json!(version), json!(kind));
        object["metadata"] = json!({"name": name, "labels": {"postern": name}});
        documents += &format!("---\n{object}\n");
    }
    let checkout = Checkout::new().await;
    checkout.shell("cat > deploy/kustomize/example/deployment.yaml", &documents).await.ok();
    let objects = checkout.objects("kubectl kustomize deploy/kustomize/example").await;
    let pod_of = |(_, kind, place): (&str, &str, &str), name: &str| {
        let object = objects.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name).unwrap();
        let pod = object.pointer(place).unwrap();
        (&pod["metadata"]["annotations"], &pod["spec"])
    };

    let patched = pod_of(kinds[0], "sidecar");
    let names = |list: &str| items(&patched.1[list]).map(|item| text(&item["name"])).collect::<Vec<_>>();
    assert_eq!([names("initContainers"), names("volumes")], [["postern", "migrate"], ["postern-config", "scratch"]]);
    assert_eq!(patched.1["volumes"][0]["configMap"]["name"], of_kind(&objects, "ConfigMap")["metadata"]["name"]);
    for kind in kinds {
        assert_eq!((pod_of(kind, "sidecar"), pod_of(kind, "none").1), (patched, &own["spec"]), "{kind:?}");
    }
}

/// Starts the binary with a container's arguments and variables, but for the addresses, which must be the test's.
async fn start(builder: GatewayBuilder, arguments: &Value, variables: &[(&str, &str)]) -> Gateway {
    assert_eq!(arguments, &json!(["serve"]));
    let own = |(name, _): &&(&str, &str)| !["POSTERN_BROKERS", "POSTERN_OPS", "POSTERN_CONFIG"].contains(name);
    variables.iter().filter(own).fold(builder, |builder, &(name, value)| builder.env(name, value)).start().await
}

#[tokio::test]
async fn the_configuration_in_each_manifest_starts_the_gateway_and_its_probes_answer() {
    for objects in workloads(&Checkout::new().await).await {
        let (container, kind) = sidecar(&objects);
        let variables: Vec<_> = items(&container["env"]).map(|it| (text(&it["name"]), text(&it["value"]))).collect();
        let variable = |name| variables.iter().find(|it| it.0 == name).map(|it| it.1);
        assert_eq!(variable("POSTERN_SIDECAR"), Some(kind));

        // The file, found as the kubelet would: by its mount, its volume and its ConfigMap.
        let (folder, file) = variable("POSTERN_CONFIG").unwrap().rsplit_once('/').unwrap();
        let mount = items(&container["volumeMounts"]).find(|mount| mount["mountPath"] == folder).unwrap();
        let volume = items(&pod(&objects)["spec"]["volumes"]).find(|volume| volume["name"] == mount["name"]).unwrap();
        let map = of_kind(&objects, "ConfigMap");
        assert_eq!(volume["configMap"]["name"], map["metadata"]["name"]);
        let config = text(&map["data"][file]);
        assert!(variable("POSTERN_BROKERS").is_some() || config.starts_with("brokers = "));
        let gateway = start(Gateway::builder().config(config), &container["args"], &variables).await;

        let (ops, port) = (variable("POSTERN_OPS").unwrap(), &container["ports"][0]);
        let ops: std::net::SocketAddr = ops.parse().unwrap();
        assert!(ops.ip().is_unspecified() && port["containerPort"] == ops.port(), "{ops} is not {port}");
        for probe in ["startupProbe", "livenessProbe"].map(|probe| &container[probe]["httpGet"]) {
            assert_eq!(probe["port"], port["name"]);
            assert_eq!(gateway.ops(text(&probe["path"])).await.status, 200);
        }
    }
}

#[tokio::test]
async fn the_compose_file_starts_a_gateway_that_its_application_can_use() {
    let compose = "docker-compose --file deploy/compose/compose.yaml config --format json";
    let checkout = Checkout::new().await;
    let services = &serde_json::from_str::<Value>(&checkout.shell(compose, "").await.ok()).unwrap()["services"];
    for mount in services.as_object().unwrap().values().flat_map(|service| items(&service["volumes"])) {
        assert!(std::path::Path::new(text(&mount["source"])).is_file(), "{mount}");
    }
    let variables = services["postern"]["environment"].as_object().unwrap();
    let variables: Vec<_> = variables.iter().map(|(name, value)| (name.as_str(), text(value))).collect();
    let gateway = start(Gateway::builder(), &services["postern"]["command"], &variables).await;

    let (topic, group) = (Kafka::shared().topic(1).await, unique("group"));
    let script = read("deploy/compose/app.sh").replace("orders", topic.name()).replace("billing", &group);
    let mut app = Command::new("sh");
    let _app = Process::spawn("app", app.args(["-c", &script, "app", &gateway.addresses().http]).env("no_proxy", "*"));
    eventually("the application's acks", async || topic.committed(&group).await[0] >= 2).await;
}

#[test]
fn the_image_is_built_with_the_toolchain_that_the_tests_use() {
    let toolchain: toml::Table = read("rust-toolchain.toml").parse().unwrap();
    let version = toolchain["toolchain"]["channel"].as_str().unwrap();
    assert!(read("deploy/Dockerfile").contains(&format!("FROM rust:{version}-")));
    assert!(read(".github/workflows/release.yaml").contains(&format!("container: rust:{version}-")));
}
