package manifest

import (
	"cmp"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert/field"
	"github.com/plumbline-cni/plumbline/internal/convert/netpolicy"
	"github.com/plumbline-cni/plumbline/internal/document"
)

// inlet returns a Service that hides its callers from outside behind the nodes, and nil for any other object.
func inlet(root *document.Node) *cluster.Inlet {
	if root.TextOf("kind") != "Service" || groupOf(root) != "" {
		return nil
	}
	var problems cluster.Problems
	object := field.Root(root, &problems)
	kind := object.Get("spec.type")
	in := &cluster.Inlet{
		Pos: kind.Pos, Namespace: cmp.Or(object.Get("metadata.namespace").Word().V, "default"), Name: object.Get("metadata.name").Word().V,
		Selector: netpolicy.Labels(object.Get("spec.selector")),
	}
	// AWS's balancers can go to the pods directly.
	direct := object.Get("metadata.annotations").Key("service.beta.kubernetes.io/aws-load-balancer-nlb-target-type").Text() == "ip"
	local := object.Get("spec.externalTrafficPolicy").Text() == "Local"
	if kind.Text() != "NodePort" && kind.Text() != "LoadBalancer" || direct || local || len(in.Selector) == 0 || len(problems) > 0 {
		return nil
	}
	return in
}
