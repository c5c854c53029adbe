# Argo CD's health check for drover's resources. See docs/gitops.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
  namespace: argocd
data:
  resource.customizations: |
    drover.dev/*:
      health.lua: |
        if obj.kind == "DisruptionPause" then
          return {status = "Healthy", message = obj.spec.reason}
        end
        local found = {}
        for _, it in ipairs(obj.status and obj.status.conditions or {}) do
          if it.observedGeneration == obj.metadata.generation then
            found[it.type] = it
          end
        end
        local ready, rolled = found.Ready, found.RolledOut or {}
        if ready == nil or ready.status == "Unknown" then
          return {status = "Progressing", message = "drover has yet to look at this version"}
        elseif ready.status == "False" then
          return {status = "Degraded", message = ready.message}
        elseif rolled.reason == "RolloutFailed" then
          return {status = "Degraded", message = rolled.message}
        elseif rolled.reason == "Rolling" then
          return {status = "Progressing", message = rolled.message}
        end
        return {status = "Healthy", message = rolled.message}
