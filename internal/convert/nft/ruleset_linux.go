package nft

import (
	"github.com/plumbline-cni/plumbline/internal/datapath"
	"github.com/plumbline-cni/plumbline/internal/plan"
)

func ruleset(node *plan.Node) (string, error) { return datapath.Ruleset(node), nil }
