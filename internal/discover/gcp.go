package discover

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"cloud.google.com/go/compute/metadata"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/prefixes"
)

// AliasRanges asks Compute Engine's metadata service for the alias ranges of the
// node's first interface, and last for its share of the interface's IPv6 range.
// Like Google's SDKs it obeys GCE_METADATA_HOST.
func AliasRanges(ctx context.Context) ([]netip.Prefix, error) {
	ctx, cancel := context.WithTimeout(ctx, metadataLimit)
	defer cancel()
	web := metadataClient()
	defer web.CloseIdleConnections()
	ranges, err := aliasRanges(ctx, metadata.NewClient(web))
	if err != nil {
		return nil, fmt.Errorf("read this node's alias ranges from the Compute Engine metadata service: %w\n\t"+
			"gcp-alias addresses need a Compute Engine instance, or the range given with --pod-cidr", err)
	}
	return ranges, nil
}

// ipv6Block returns the first /112 of the interface's own /96, as GKE does, if it has one. No
// alias is needed for that. The node's address is the block's base, which no pod gets.
func ipv6Block(ctx context.Context, client *metadata.Client) ([]netip.Prefix, error) {
	const item = "instance/network-interfaces/0/ipv6s"
	text, err := client.GetWithContext(ctx, item)
	if _, absent := errors.AsType[metadata.NotDefinedError](err); err != nil && !absent {
		return nil, err
	}
	for line := range strings.FieldsSeq(text) {
		line, _, _ = strings.Cut(line, "/")
		a, err := netip.ParseAddr(line)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", item, err)
		}
		if block := netip.PrefixFrom(a, cluster.InterfaceBlockBits); a.Is6() && block == block.Masked() {
			return []netip.Prefix{block}, nil
		}
	}
	return nil, nil
}

func aliasRanges(ctx context.Context, client *metadata.Client) ([]netip.Prefix, error) {
	const dir = "instance/network-interfaces/0/ip-aliases/"
	indexes, err := client.GetWithContext(ctx, dir)
	if _, absent := errors.AsType[metadata.NotDefinedError](err); err != nil && !absent {
		return nil, err
	}
	var ranges []netip.Prefix
	for index := range strings.FieldsSeq(indexes) {
		text, err := client.GetWithContext(ctx, dir+index)
		if err != nil {
			return nil, err
		}
		p, err := prefixes.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("%s%s: %w", dir, index, err)
		}
		ranges = append(ranges, p)
	}
	own, err := ipv6Block(ctx, client)
	return append(ranges, own...), err
}
