package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/input"
	"github.com/plumbline-cni/plumbline/internal/livevpc"
)

// liveFlags say whether AWS is asked, and for what.
type liveFlags struct {
	aws bool
	livevpc.Request
}

// offerAWS gives a command --aws and the flags that go with it. With them it needs no file.
func (a *app) offerAWS(cmd *cobra.Command) *cobra.Command {
	flags, live := cmd.Flags(), &a.live
	flags.BoolVar(&live.aws, "aws", false, "read the live VPC, with read-only calls, for what the files leave unknown")
	flags.StringVar(&live.VPC, "vpc", "", "with --aws, the VPC's `id` (default: the one that the files name)")
	flags.StringVar(&live.EKSCluster, "eks-cluster", "", "with --aws, the `name` of an EKS cluster, whose VPC is read")
	flags.StringVar(&live.Region, "region", "", "with --aws, the `region` (default: AWS_REGION, the profile's, or that of the files' zones)")
	flags.DurationVar(&live.Timeout, "timeout", time.Minute, "with --aws, the longest that all calls may take")
	cmd.Args = func(cmd *cobra.Command, paths []string) error {
		for _, name := range []string{"vpc", "eks-cluster", "region", "timeout"} {
			if flags.Changed(name) && !live.aws {
				return fmt.Errorf("--%s needs --aws, without which nothing contacts AWS", name)
			} else if flags.Changed(name) && flags.Lookup(name).Value.String() == "" {
				return fmt.Errorf("--%s is empty", name)
			}
		}
		switch {
		case !live.aws:
			return needsFiles(cmd, paths)
		case live.VPC != "" && live.EKSCluster != "":
			return errors.New("give --vpc or --eks-cluster, not both")
		case live.Timeout <= 0:
			return fmt.Errorf("--timeout cannot be %s\n\twrite it like 90s", live.Timeout)
		}
		return nil
	}
	return cmd
}

// read reads the files, and with --aws adds the live VPC to them.
func (a *app) read(paths []string) ([]input.File, error) {
	files, err := input.ReadAll(paths, a.stdin)
	if err != nil || !a.live.aws {
		return files, err
	}
	var d cluster.Description
	if len(files) > 0 {
		if d, err = input.Describe(files); err != nil {
			return nil, err
		}
	}
	vpc, err := livevpc.Read(context.Background(), a.live.Request, d)
	if err != nil {
		return nil, err
	}
	return append(files, input.File{Name: vpc.Pos.File, Settle: vpc.Settle}), nil
}
