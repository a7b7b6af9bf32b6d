package bootstrap

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Run carries the plan out. All that the image's tool prints goes to log.
func (p *Plan) Run(ctx context.Context, log io.Writer) error {
	if err := write(p.Files); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, p.Command[0], p.Command[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.Env = log, log, append(os.Environ(), nestedVariable+"=1")
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s failed: %w\n\tsee what it printed above", p.Command[0], err)
	}
	return write(p.BootFiles)
}

func write(files []File) error {
	for _, f := range files {
		dir := filepath.Dir(f.Path)
		err := os.MkdirAll(dir, 0o755)
		if err == nil {
			err = renameio.WriteFile(f.Path, []byte(f.Content), 0o644, renameio.WithTempDir(dir))
		}
		if err != nil {
			return fmt.Errorf("write %s: %w\n\trun as root", f.Path, err)
		}
	}
	return nil
}
