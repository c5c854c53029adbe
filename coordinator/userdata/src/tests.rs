//! Each family's user data is read back by parsers that had no part in writing it. Scripts are
//! only ever parsed, never run.

use std::io::Write;
use std::process::{Command, Stdio};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

/// Text that means something to a shell, YAML, TOML, MIME or systemd.
const HOSTILE: &str =
    "a'b\"c $(touch x) `id` \\ %h\n--drover-0-part--\nEOF\n\"\"\"\n- x: {y\r\n\u{85}\u{2028}é😀";
const DIGEST: &str = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08";
const FAMILIES: [&str; 6] = ["AL2023", "AL2", "Ubuntu", "Bottlerocket", "Windows2022", "Custom"];

struct Input {
    cluster: Cluster,
    class: EC2NodeClassSpec,
    labels: BTreeMap<String, String>,
    warm: bool,
}

fn input(family: &str, mut spec: Value) -> Input {
    spec["amiFamily"] = json!(family);
    spec["amiSelectorTerms"] = json!([{"id": "ami-1"}]);
    spec["subnetSelectorTerms"] = json!([{"id": "subnet-1"}]);
    let labels = [
        ("team", "no"),
        ("node-role.kubernetes.io/worker", ""),
        ("node.kubernetes.io/lifecycle", "1e3"),
    ];
    Input {
        cluster: Cluster {
            name: "prod".into(),
            endpoint: "https://api.test".into(),
            ca_bundle: "Q0E=".into(),
            service_cidr: "10.100.0.0/16".into(),
        },
        class: serde_json::from_value(spec).unwrap(),
        labels: labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
        warm: false,
    }
}

impl Input {
    fn render(&self) -> Result<String, Error> {
        let agent = AgentSettings {
            address: "10.0.0.1:7443".into(),
            ca: "-----BEGIN\nCA\n".into(),
            queue_url: Some("https://queue.test/1".into()),
        };
        let taints = [Taint::no_schedule("drover.dev/starting")];
        render(&Node {
            cluster: &self.cluster,
            class: &self.class,
            labels: &self.labels,
            taints: &taints,
            agent: &agent,
            kubelet: None,
            warm: self.warm,
        })
    }

    fn error(&self) -> String {
        self.render().unwrap_err().to_string()
    }

    /// The bodies of the parts of one type, in order.
    fn parts(&self, content_type: &str) -> Vec<String> {
        let text = self.render().unwrap();
        let document = mailparse::parse_mail(text.as_bytes()).unwrap();
        let parts = document.subparts.iter().filter(|part| part.ctype.mimetype == content_type);
        parts.map(|part| String::from_utf8(part.get_body_raw().unwrap()).unwrap()).collect()
    }

    fn last_yaml(&self, content_type: &str) -> Value {
        serde_saphyr::from_str(self.parts(content_type).last().unwrap()).unwrap()
    }

    fn scripts(&self) -> Vec<String> {
        let scripts = self.parts(mime::SCRIPT);
        scripts.iter().for_each(|script| drop(pipe("bash", &["-n"], script)));
        scripts
    }

    fn files(&self) -> BTreeMap<String, String> {
        files_of(&self.last_yaml(mime::CLOUD_CONFIG))
    }
}

fn files_of(config: &Value) -> BTreeMap<String, String> {
    let file = |file: &Value| {
        let content = file["content"].as_str().unwrap();
        let bytes = if file["encoding"] == "b64" {
            BASE64_STANDARD.decode(content).unwrap()
        } else {
            content.into()
        };
        (file["path"].as_str().unwrap().to_owned(), String::from_utf8(bytes).unwrap())
    };
    config["write_files"].as_array().unwrap().iter().map(file).collect()
}

/// What a parser prints for `input`, which it must accept.
fn pipe(program: &str, arguments: &[&str], input: &str) -> String {
    let mut child = Command::new(program)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{program} refused:\n{input}");
    String::from_utf8(output.stdout).unwrap()
}

fn toml(text: &str) -> Value {
    toml::from_str(text).unwrap()
}

fn kubelet_settings() -> Value {
    json!({
        "clusterDNS": ["10.0.0.53"], "maxPods": 40, "kubeReserved": {"cpu": "100m", "memory": "1Gi"}, "systemReserved": {"pid": "100"},
        "evictionHard": {"memory.available": "5%"}, "evictionSoft": {"nodefs.available": "2Gi"},
        "evictionSoftGracePeriod": {"nodefs.available": "1m30s"}, "evictionMaxPodGracePeriod": 60,
        "imageGCHighThresholdPercent": 80, "imageGCLowThresholdPercent": 0, "cpuCFSQuota": false,
    })
}

#[test]
fn al2023_gets_a_node_config_with_every_kubelet_setting() {
    let node =
        input("AL2023", json!({"kubelet": kubelet_settings(), "instanceStorePolicy": "RAID0"}));
    let mut config = kubelet_settings();
    config["registerWithTaints"] = json!([{"key": "drover.dev/starting", "effect": "NoSchedule"}]);
    let expected = json!({
        "cluster": {"name": "prod", "apiServerEndpoint": "https://api.test", "certificateAuthority": "Q0E=", "cidr": "10.100.0.0/16"},
        "kubelet": {"config": config, "flags": ["--node-labels=node.kubernetes.io/lifecycle=1e3,team=no", "--register-with-taints=drover.dev/starting:NoSchedule"]},
        "instance": {"localStorage": {"strategy": "RAID0"}},
    });
    assert_eq!(node.last_yaml(mime::NODE_CONFIG)["spec"], expected);
}

#[test]
fn al2_and_ubuntu_pass_each_value_to_bootstrap_as_one_word() {
    for family in ["AL2", "Ubuntu"] {
        let mut node =
            input(family, json!({"kubelet": kubelet_settings(), "agent": {"enabled": false}}));
        node.cluster.name = "it's $(mine)".into();
        node.cluster.service_cidr = "fd00:1::/108".into();
        let flags = "--node-labels=node.kubernetes.io/lifecycle=1e3,team=no --register-with-taints=drover.dev/starting:NoSchedule \
            --cluster-dns=10.0.0.53 --max-pods=40 --system-reserved=pid=100 --kube-reserved=cpu=100m,memory=1Gi \
            --eviction-hard=memory.available<5% --eviction-soft=nodefs.available<2Gi --eviction-soft-grace-period=nodefs.available=1m30s \
            --eviction-max-pod-grace-period=60 --image-gc-high-threshold=80 --image-gc-low-threshold=0 --cpu-cfs-quota=false";
        let expected = format!(
            "/etc/eks/bootstrap.sh|it's $(mine)|--apiserver-endpoint|https://api.test|--b64-cluster-ca|Q0E=|--dns-cluster-ip|10.0.0.53|\
             --ip-family|ipv6|--service-ipv6-cidr|fd00:1::/108|--use-max-pods|false|--kubelet-extra-args|{flags}"
        );
        assert_eq!(shlex::split(&node.scripts().concat()).unwrap().join("|"), expected);
    }
}

#[test]
fn bottlerocket_keeps_the_users_keys_except_where_drover_has_its_own() {
    let own = "[settings]\nmotd = \"\"\"a'b\n\"c\"\"\"\n[settings.kubernetes]\ncluster-name = 'other'\ncluster-dns-ip = '10.9.9.9'\nnode-labels = {mine = 'yes'}\n";
    let host = json!({"sysctls": {"vm.swappiness": "1"}, "containerd": {"registryMirrors": {"docker.io": ["https://mirror.test"]}}});
    let node = input(
        "Bottlerocket",
        json!({"userData": own, "node": host, "kubelet": {"maxPods": 40, "cpuCFSQuota": false}, "instanceStorePolicy": "RAID0"}),
    );
    let settings = toml(&node.render().unwrap())["settings"].take();
    let kubernetes = json!({
        "cluster-name": "prod", "api-server": "https://api.test", "cluster-certificate": "Q0E=", "cluster-dns-ip": "10.9.9.9",
        "node-labels": {"mine": "yes", "team": "no", "node.kubernetes.io/lifecycle": "1e3"},
        "node-taints": {"drover.dev/starting": [":NoSchedule"]}, "max-pods": 40, "cpu-cfs-quota-enforced": false,
    });
    assert_eq!(settings["kubernetes"], kubernetes);
    assert_eq!(settings["motd"], "a'b\n\"c");
    assert_eq!(settings["kernel"], json!({"sysctl": {"vm.swappiness": "1"}}));
    assert_eq!(
        settings["container-registry"]["mirrors"],
        json!([{"registry": "docker.io", "endpoint": ["https://mirror.test"]}])
    );
    assert_eq!(settings["bootstrap-commands"]["000-instance-store"]["commands"][0][2], "init");
}

#[test]
fn windows_runs_the_users_script_and_then_the_bootstrap_in_one_block() {
    let mut node =
        input("Windows2022", json!({"userData": "<powershell>\nWrite-Host hi\n</powershell>\n"}));
    node.cluster.name = "it's ’$x".into();
    node.labels.clear();
    let expected = "<powershell>\nWrite-Host hi\n\n& \"$env:ProgramFiles\\Amazon\\EKS\\Start-EKSBootstrap.ps1\" -EKSClusterName 'it''s ’’$x' \
        -APIServerEndpoint 'https://api.test' -Base64ClusterCA 'Q0E=' -DNSClusterIP '10.100.0.10' \
        -KubeletExtraArgs '--register-with-taints=drover.dev/starting:NoSchedule'\n</powershell>\n";
    assert_eq!(node.render().unwrap(), expected);
}

#[test]
fn custom_user_data_is_untouched_until_the_class_asks_for_more() {
    assert_eq!(input("Custom", json!({"userData": HOSTILE})).render().unwrap(), HOSTILE);
    let node = input("Custom", json!({"userData": "#!/bin/sh\nkubeadm join\n", "agent": {}}));
    assert_eq!(node.scripts()[0].trim_end(), "#!/bin/sh\nkubeadm join");
    let files = node.files();
    let variables = shlex::split(&files["/etc/drover/node.env"]).unwrap();
    assert_eq!(variables[1], "CLUSTER_ENDPOINT=https://api.test");
    assert!(
        variables[4].ends_with("team=no --register-with-taints=drover.dev/starting:NoSchedule")
    );
    assert!(files.contains_key("/etc/drover/agent.toml"));
}

#[test]
fn the_agent_config_takes_the_users_settings_but_not_another_cluster_or_ca() {
    let settings = json!({"cluster": "other", "coordinator": {"ca": "mine"}, "drain": {"note": HOSTILE, "count": 3}});
    let config = toml(
        &input("AL2023", json!({"agent": {"settings": settings}})).files()["/etc/drover/agent.toml"],
    );
    let expected = json!({
        "cluster": "prod", "coordinator": {"address": "10.0.0.1:7443", "ca": "-----BEGIN\nCA\n"},
        "queue": {"url": "https://queue.test/1"}, "drain": {"note": HOSTILE, "count": 3},
    });
    assert_eq!(config, expected);
}

#[test]
fn the_agent_is_installed_only_after_its_digest_is_checked() {
    let url = "https://files.test/agent.rpm?a='$(id)'&b=`x`";
    let packages = json!({"amd64": {"url": url, "sha256": DIGEST}, "arm64": {"url": "https://files.test/agent", "sha256": DIGEST}});
    let script = input("AL2023", json!({"agent": {"packages": packages}})).scripts().concat();
    let calls: Vec<_> = script
        .lines()
        .filter(|line| line.starts_with("  fetch"))
        .map(|line| shlex::split(line).unwrap())
        .collect();
    assert_eq!(
        calls,
        [
            ["fetch", "agent.rpm", url, DIGEST],
            ["fetch", "drover-agent", "https://files.test/agent", DIGEST]
        ]
    );
    let steps = [
        "set -euo pipefail",
        "sha256sum --check",
        "fetch agent.rpm",
        "rpm --upgrade",
        "fetch drover-agent",
        "install -m",
        "systemctl enable",
    ];
    assert!(steps.map(|step| script.find(step).unwrap()).is_sorted());
    assert!(!input("AL2023", json!({})).scripts().concat().contains("curl"));
}

#[test]
fn a_bare_agent_runs_as_the_packaged_one_does() {
    let packaged = include_str!("../../../systemd/drover-agent.service");
    for line in agent::UNIT.lines() {
        assert!(packaged.lines().any(|it| it == line), "the packaged unit has no {line}");
    }
}

#[test]
fn host_settings_become_files_and_units() {
    let hook = json!({"name": "pull", "requires": ["containerd.service"], "before": ["kubelet.service"], "manifest": "Type=oneshot\r\nExecStart=/bin/true \\"});
    let containerd = json!({"registryMirrors": {"*": ["https://z.test/\"", "https://a.test"]}, "configOverride": "version = 3\n"});
    let node = input(
        "AL2023",
        json!({"node": {"hooks": [hook], "sysctls": {"net.ipv4.ip_local_port_range": "1024 65000"}, "containerd": containerd}}),
    );
    let files = node.files();
    let unit = "[Unit]\nDescription=drover hook pull\nRequires=containerd.service\nAfter=containerd.service\nBefore=kubelet.service\n\n\
        [Install]\nWantedBy=multi-user.target\n\n[Service]\nType=oneshot\nExecStart=/bin/true \\\n";
    assert_eq!(files["/etc/systemd/system/pull.service"], unit);
    assert_eq!(
        files["/etc/sysctl.d/99-zz-drover.conf"],
        "net.ipv4.ip_local_port_range = 1024 65000\n"
    );
    assert_eq!(files["/etc/drover/containerd.toml"], "version = 3\n");
    let hosts = &files["/etc/containerd/certs.d/_default/hosts.toml"];
    assert_eq!(
        toml(hosts)["host"]["https://z.test/\""]["capabilities"],
        json!(["pull", "resolve"])
    );
    assert!(hosts.find("z.test") < hosts.find("a.test"));
    assert!(
        node.scripts()[0]
            .contains("systemctl enable pull.service\nsystemctl start --no-block pull.service")
    );
}

#[test]
fn pythons_mime_parser_which_cloud_init_uses_gives_back_hostile_text() {
    let script = format!("#!/bin/sh\n{}", HOSTILE.replace('\r', ""));
    let node = input(
        "AL2023",
        json!({"userData": script, "node": {"files": [{"path": "/etc/it's a \"file\"", "content": HOSTILE}]}}),
    );
    let program = "import email, json, sys\nmessage = email.message_from_bytes(sys.stdin.buffer.read())\nassert not message.defects\n\
        print(json.dumps([part.get_payload(decode=True).decode() for part in message.get_payload()]))";
    let parts: Vec<String> =
        serde_json::from_str(&pipe("python3", &["-c", program], &node.render().unwrap())).unwrap();
    assert_eq!((parts.len(), &parts[0]), (4, &script));
    assert_eq!(
        files_of(&serde_saphyr::from_str(&parts[3]).unwrap())["/etc/it's a \"file\""],
        HOSTILE
    );
}

#[test]
fn the_users_mime_parts_come_first_even_with_no_closing_boundary() {
    let own = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"//\"\n\n--//\nContent-Type: text/x-shellscript\n\n\necho one\n\n\
        --//\nContent-Type: application/node.eks.aws\n\nkind: NodeConfig\n--//\nContent-Type: text/cloud-config\nMerge-Type: list(append)\n\
        Content-Transfer-Encoding: base64\n\ncnVuY21kOiBbXQo=\n--//\n";
    let node = input("AL2023", json!({"userData": own}));
    assert_eq!(node.scripts()[0].trim_end(), "#!/bin/bash\necho one");
    assert_eq!(node.parts(mime::NODE_CONFIG)[0].trim_end(), "kind: NodeConfig");
    assert_eq!(node.parts(mime::CLOUD_CONFIG)[0].trim_end(), "runcmd: []");
    let text = node.render().unwrap();
    assert!(text.contains("\nMerge-Type: list(append)\n"));
    assert_eq!(mailparse::parse_mail(text.as_bytes()).unwrap().subparts.len(), 6);
}

#[test]
fn bare_user_data_is_recognised_by_its_content() {
    for (own, content_type) in [
        ("# tuning\napiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\n", mime::NODE_CONFIG),
        ("#!/bin/sh\ncat <<E\napiVersion: node.eks.aws/v1alpha1\nE\n", mime::SCRIPT),
        ("#cloud-config\npackages: [jq]\n", mime::CLOUD_CONFIG),
    ] {
        assert_eq!(
            input("AL2023", json!({"userData": own})).parts(content_type)[0].trim_end(),
            own.trim_end()
        );
    }
}

#[test]
fn a_bom_and_crlf_change_nothing() {
    let mime = "Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: text/x-shellscript\n\n#!/bin/sh\nid\n--b--\n";
    for (family, own) in [
        ("AL2023", "#!/bin/sh\nid\n"),
        ("AL2", mime),
        ("Bottlerocket", "[a]\nb = 1\n"),
        ("Windows2019", "a\nb\n"),
    ] {
        let saved = format!("\u{feff}\r\n{}", own.replace('\n', "\r\n"));
        let render = |own: &str| input(family, json!({"userData": own})).render().unwrap();
        assert_eq!(render(&saved), render(own), "{family}");
    }
}

#[test]
fn a_label_that_could_smuggle_in_a_flag_is_refused_by_every_family() {
    for family in FAMILIES {
        for (key, value) in [
            ("a", "b,node-role=x"),
            ("a", "b --anonymous-auth"),
            ("a", "b'$(id)"),
            ("a=b", "c"),
            ("a/b/c", "d"),
            ("a", HOSTILE),
        ] {
            let mut node = input(family, json!({}));
            node.labels.insert(key.into(), value.into());
            assert!(matches!(node.render(), Err(Error::Label(_))), "{family} took {key}={value}");
        }
    }
}

#[test]
fn user_data_that_a_family_cannot_read_is_refused_with_its_field() {
    for (family, spec, expected) in [
        (
            "Bottlerocket",
            json!({"userData": "#!/bin/sh\necho hi"}),
            "spec.userData: Bottlerocket takes TOML only",
        ),
        (
            "AL2",
            json!({"userData": "apiVersion: node.eks.aws/v1alpha1"}),
            "spec.userData: AL2 does not read a NodeConfig",
        ),
        (
            "AL2023",
            json!({"userData": "Content-Type: multipart/mixed; boundary=a\n\n--b\n\nid\n"}),
            "spec.userData: it starts as MIME",
        ),
        (
            "Windows2022",
            json!({"userData": "a\n</PowerShell><persist>"}),
            "spec.userData: give only a PowerShell script",
        ),
        (
            "AL2023",
            json!({"node": {"containerd": {"configOverride": "a: b"}}}),
            "spec.node.containerd.configOverride",
        ),
        ("AL2023", json!({"agent": {"settings": {"queue": "url"}}}), "spec.agent.settings.queue"),
        (
            "AL2023",
            json!({"agent": {"settings": {"a": null}}}),
            "spec.agent.settings: TOML cannot hold it",
        ),
        ("AL2023", json!({"node": {"sysctls": {"a": "1\nb = 2"}}}), "spec.node.sysctls.a"),
    ] {
        let error = input(family, spec).error();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn the_size_limit_counts_what_drover_adds() {
    let comment = |bytes: usize| json!({"userData": "#".repeat(bytes)});
    assert_eq!(input("Custom", comment(MAX_BYTES)).render().unwrap().len(), MAX_BYTES);
    assert!(input("Custom", comment(MAX_BYTES + 1)).error().contains("16385 bytes"));
    assert!(matches!(
        check(&input("AL2023", comment(MAX_BYTES - 100)).class),
        Err(Error::TooLarge(_))
    ));
}

#[test]
fn a_warm_instance_holds_back_the_kubelet_and_agent_and_powers_off() {
    let cold = input("AL2023", json!({}));
    assert_eq!(cold.last_yaml(mime::CLOUD_CONFIG).get("power_state"), None);
    let warm = Input { warm: true, ..cold };
    assert_eq!(warm.last_yaml(mime::CLOUD_CONFIG)["power_state"]["mode"], "poweroff");
    let files = warm.files();
    assert!(files.contains_key("/run/drover/warming"));
    for unit in ["kubelet", "drover-agent"] {
        assert!(
            files[&format!("/etc/systemd/system/{unit}.service.d/90-drover-warm.conf")]
                .contains("ConditionPathExists=!/run/drover/warming")
        );
    }
    assert!(matches!(
        Input { warm: true, ..input("Bottlerocket", json!({})) }.render(),
        Err(Error::Warm(_))
    ));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_in_a_file_reaches_the_node_unchanged(content in "(?s)[\\x00-\\x7e]{0,80}|.{0,80}") {
        let node = input("AL2023", json!({"node": {"files": [{"path": "/etc/note", "content": content}]}}));
        prop_assert_eq!(&node.files()["/etc/note"], &content);
    }

    #[test]
    fn no_user_data_displaces_what_drover_adds(own in "(Content-Type: multipart/mixed; boundary=b\n\n)?(--b|--drover-0-part|--|\n|\r|Content-Type: a/b|: |é|x){0,20}") {
        let node = input("AL2023", json!({"userData": own}));
        if node.render().is_ok() {
            prop_assert_eq!(&node.last_yaml(mime::NODE_CONFIG)["spec"]["cluster"]["name"], "prod");
            prop_assert!(node.files().contains_key("/etc/drover/agent.toml"));
        }
    }
}

#[test]
fn every_example_class_gives_user_data() {
    let examples =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/node-classes"))
            .unwrap();
    let examples: Vec<_> = examples.map(|entry| entry.unwrap().path()).collect();
    assert!(!examples.is_empty());
    for path in examples {
        let class: drover_api::EC2NodeClass =
            serde_saphyr::from_str(&std::fs::read_to_string(&path).unwrap()).unwrap();
        check(&class.spec).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    }
}

#[test]
fn what_would_fail_on_the_node_is_found_beforehand() {
    let fault = |spec: Value| check(&input("AL2023", spec).class).err().map(|it| it.to_string());
    let mime = |kind: &str, body: &str| {
        let text = format!(
            "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"B\"\n\n--B\nContent-Type: {kind}\n\n{body}\n--B--\n"
        );
        json!({"userData": text})
    };
    let node_config = "application/node.eks.aws";
    for (spec, cause) in [
        (json!({"agent": {"settings": {"drain": {"timout": "5m"}}}}), "timout"),
        (json!({"agent": {"settings": {"health": {"interval": "soon"}}}}), "health.interval"),
        (mime(node_config, "kind: NodeConfig\nspec: [unclosed"), "NodeConfig cannot be read"),
        (mime(node_config, "spec: {}"), "kind: NodeConfig"),
        (mime("text/cloud-config", "runcmd:\n\t- tab"), "cloud-config cannot be read"),
    ] {
        let found = fault(spec.clone()).unwrap_or_default();
        assert!(found.contains(cause), "{spec}: {found}");
    }
    assert_eq!(fault(json!({"agent": {"settings": {"health": {"interval": "5s"}}}})), None);
    assert_eq!(
        fault(mime(node_config, "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig")),
        None
    );
}
