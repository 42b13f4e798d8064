//! Plans what generate policies require.
