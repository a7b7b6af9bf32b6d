package cli

import (
	"slices"
	"strings"

	nomadagent "github.com/plumbline-cni/plumbline/internal/agent/nomad"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/convert/awsnode"
	"github.com/plumbline-cni/plumbline/internal/convert/cilium"
	"github.com/plumbline-cni/plumbline/internal/convert/conflist"
	"github.com/plumbline-cni/plumbline/internal/convert/eks"
	"github.com/plumbline-cni/plumbline/internal/convert/iam"
	"github.com/plumbline-cni/plumbline/internal/convert/ipmasq"
	"github.com/plumbline-cni/plumbline/internal/convert/kops"
	"github.com/plumbline-cni/plumbline/internal/convert/kubernetes"
	"github.com/plumbline-cni/plumbline/internal/convert/multus"
	"github.com/plumbline-cni/plumbline/internal/convert/nft"
	"github.com/plumbline-cni/plumbline/internal/convert/nomad"
	"github.com/plumbline-cni/plumbline/internal/convert/terraform"
)

// targets lists what render writes, by name.
func targets() []convert.Target {
	all := slices.Concat(
		awsnode.Targets(),
		cilium.Targets(),
		conflist.Targets(),
		eks.Targets(),
		iam.Targets(),
		ipmasq.Targets(),
		kops.Targets(),
		kubernetes.Targets(),
		multus.Targets(),
		nft.Targets(),
		nomad.Targets(),
		nomadagent.Targets(),
		terraform.Targets(),
	)
	slices.SortFunc(all, func(a, b convert.Target) int { return strings.Compare(a.Name, b.Name) })
	return all
}
