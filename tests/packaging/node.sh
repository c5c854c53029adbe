#!/usr/bin/env bash
# Runs containerd and a kubelet, with the current folder's kubeconfig. Only for use under isolate.sh.
#
#   node.sh KUBELET NODE_NAME PROVIDER_ID [IMAGE_ARCHIVE...]
set -euo pipefail

if [[ -z ${OWN_MOUNTS:-} ]]; then
    OWN_MOUNTS=1 exec unshare --mount "$0" "$@"
fi
kubelet=$1 name=$2 provider_id=$3
shift 3

for folder in /run /var/lib /var/log /var/tmp; do
    mount -t tmpfs tmpfs "$folder"
done
# The kubelet sets these for the whole machine, unless it finds them set already.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done
mount --make-rshared /

mkdir /run/cni
echo '{"cniVersion": "0.3.1", "name": "none", "type": "loopback"}' >/run/cni/10-none.conf
cat >/run/containerd.toml <<'END'
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/run/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:1"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
containerd.snapshotter = "native"
cni.conf_dir = "/run/cni"
END
containerd --config /run/containerd.toml &

mkdir -p /run/busybox/bin
/bin/busybox --install -s /run/busybox/bin
cp --remove-destination /bin/busybox /run/busybox/bin
find /run/busybox/bin -type l -exec ln -sf busybox {} \;
printf 'FROM scratch\nCOPY bin /bin\nENTRYPOINT ["/bin/sleep", "86400"]\n' >/run/busybox/Containerfile
buildah --storage-driver vfs bud --quiet --isolation chroot --pull-never --cni-config-dir /run/buildah-cni \
    --tag localhost/busybox:1 /run/busybox
buildah --storage-driver vfs push --quiet localhost/busybox:1 docker-archive:/run/busybox.tar:localhost/busybox:1
for archive in /run/busybox.tar "$@"; do
    ctr --connect-timeout 2m --namespace k8s.io images import --snapshotter native "$archive"
done

cat >/run/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
providerID: $provider_id
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {anonymous: {enabled: true}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
resolvConf: ""
localStorageCapacityIsolation: false
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%"}
volumePluginDir: /run/volume-plugins
END
exec "$kubelet" --config /run/kubelet.yaml --kubeconfig kubeconfig --hostname-override "$name" --node-ip 192.0.2.1
